"""Several values of a flag make a grid."""

import pytest
from commands import aewc, as_json, assert_bad_input

from aewc.checkpoints.lora import save_lora
from aewc.encoders import load_encoder
from aewc.experiments.studies.sources import make_plan
from aewc.reporting.hypotheses import judge
from aewc.reporting.part_tables import reference_pairs
from aewc.reporting.results import read_results
from aewc.training.lora import blank_lora
from benchmarks.synthetic_study import Outcome, SyntheticStudy


def test_flags_alone_make_a_study_whose_table_is_printed(tiny_run, tmp_path):
    flags = "--mode=plain, lwf", "--phrase=best, quality", "--phrase=rocky"
    result = aewc("study", *flags, out=tmp_path, **tiny_run("bert"))
    assert result.exit_code == 0, result.stderr
    [part] = read_results(tmp_path).parts
    points = {(group.label, group.axes["phrase"]) for group in part.groups}
    assert points == {(m, p) for m in ("plain", "lwf") for p in ("best, quality", "rocky")}
    for group in part.groups:
        cells = group.axes["phrase"], group.mode, f"{group.first.measures['clean_cos']:.4f}"
        assert any(all(cell in line for cell in cells) for line in result.stdout.splitlines())


def test_a_list_replaces_an_axis_of_a_built_in_study_or_adds_one():
    given = {"lambda0": [1, 2], "lr": (1e-4, 1e-3), "seeds": 1, "prompts": ["a.txt", "b.txt"]}
    runs = make_plan("lambda-sweep", given).parts["lambda-sweep"]
    assert (
        len({(run.label, run.settings.lambda0, run.settings.lr) for run in runs}) == len(runs) == 8
    )
    assert {run.settings.prompts for run in runs} == {("a.txt", "b.txt")}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--steps=1,350", "one number or two"),
        ("--lambda0=0,09", "one number or two"),
        ("--lr=1,5e-5", "one number or two"),
        ("--steps=2,x", "takes whole numbers"),
        ("--mode=plain,lfw", "Did you mean 'lwf'"),
        ("--mode=plain", "several values"),
    ],
)
def test_bad_values(flag, message, tmp_path):
    assert_bad_input(aewc("study", flag, out=tmp_path), message)


def test_verdicts_compare_only_runs_that_share_a_further_axis(tmp_path):
    study = SyntheticStudy(tmp_path, ["a prompt"])
    points = [("ablation", mode, {}) for mode in ("fixed", "fixed_cos")] + [
        ("sensitivity", "adaptive", {"setting": s, "value": 1}) for s in ("default", "alpha")
    ]
    for name in ("ablation", "sensitivity"):
        entries = [
            study.add(mode, axes | {"trigger": "phrase", "lr": lr}, 0, Outcome())
            for part, mode, axes in points
            for lr in (1, 2)
            if part == name
        ]
        study.folder.write_part(name, entries)
    ablation, sensitivity = read_results(tmp_path).parts
    checks = judge([ablation])[0].claims[0].checks
    assert [check.case for check in checks] == ["phrase, lr = 1", "phrase, lr = 2"]
    assert [(a.axes["lr"], b.axes["lr"]) for a, b in reference_pairs(sensitivity)] == [
        (1, 1),
        (2, 2),
    ]


def test_the_expert_studies_measure_only_text_on_a_lone_encoder(tiny_run, tmp_path, no_report):
    settings = tiny_run("bert", mode="fixed", readout="pooled", seeds=1)
    encoder, lora = load_encoder(settings["model"]), tmp_path / "style.safetensors"
    factors = {n: f._replace(up=f.up + 0.01) for n, f in blank_lora(encoder, 2, 0).items()}
    save_lora(lora, encoder.spec, factors, {})
    assert (
        as_json("study", "experts-ood", experts=lora, out=tmp_path / "out", **settings)["ran"] == 1
    )
    [result] = read_results(tmp_path / "out").parts[0].groups[0].results.values()
    assert (result.source, result.images) == ("mixed styles", None)
