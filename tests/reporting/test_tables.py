import csv
import io
import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

from aewc.reporting import part_tables
from aewc.reporting.part_tables import image_table, worst_prompts_table
from aewc.reporting.results import read_results
from benchmarks.synthetic_study import Outcome

PHRASE = {"trigger": "phrase"}


def parts_of(study, name, entries):
    study.folder.write_part(name, entries)
    return read_results(study.folder.path).parts


def rows_of(table):
    return list(csv.DictReader(io.StringIO(table.csv())))


def scores_of(study, entries, kind):
    folders = [study.folder.run_folder(entry.run) for entry in entries]
    return np.array([load_file(folder / "scores.safetensors")[kind] for folder in folders])


def test_a_row_holds_its_seeds_statistics_and_the_papers_figures(study):
    rates = [0.7, 0.8, 0.9]
    entries = [study.add("lwf", PHRASE, n, Outcome(1.0, x, 0.99)) for n, x in enumerate(rates)]
    (part,) = parts_of(study, "in-domain", entries)
    table = part_tables.results_table(part)
    (row,) = rows_of(table)
    assert (row["trigger"], row["mode"], row["seeds"]) == ("phrase", "LwF (MSE)", "3")
    low = stats.ttest_1samp(rates, 0).confidence_interval().low
    found = [float(row[f"asr_strict_{name}"]) for name in ("mean", "sd", "low", "high")]
    assert found == pytest.approx([0.8, 0.1, low, 1.0])
    assert float(row["asr_low"]) == 1 - 1 / 200
    sigma = stats.tstd(scores_of(study, entries, "clean_cos"), axis=0).mean()
    assert float(row["clean_sigma"]) == pytest.approx(sigma)
    assert "| 100.0 ± 0.0 | 80.0 ± 10.0 | 0.9900 ± 0.0000 |" in table.markdown()
    assert r"80.0 $\pm$ 10.0" in table.latex()
    assert "96.8 / 0.775" in table.markdown()
    assert "another model's" in table.note


def test_seeds_scored_on_other_prompts_have_no_clean_sigma(study):
    entries = [study.add("lwf", PHRASE, seed, Outcome()) for seed in range(2)]
    manifest = study.folder.run_folder(entries[0].run) / "manifest.json"
    manifest.write_text(manifest.read_text().replace("the same", "others"))
    table = part_tables.results_table(parts_of(study, "mine", entries)[0])
    assert "clean_sigma" not in table.columns
    assert "too few for an interval" in table.note
    assert rows_of(table)[0]["asr_low"] == ""


def test_a_grid_with_other_prompts_gets_both_tables(study):
    entries = [study.add("lwf", {}, 0, Outcome(asr=1.0), ood=Outcome(asr=0.25, asr_strict=0))]
    tables = [part_tables.results_table(part) for part in parts_of(study, "mine", entries)]
    assert [rows_of(table)[0]["asr_mean"] for table in tables] == ["1", "0.25"]
    assert "other text" in tables[1].note


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        (
            "mine",
            [("adaptive", 1, 0.5), ("adaptive", 2, 0.7), ("lwf", 1, 0.6), ("lwf", 2, 0.4)],
            [("1", "AEWC", 0.1), ("2", "AEWC", -0.3)],
        ),
        (
            "importance",
            [("adaptive", "mas", 0.5), ("adaptive", "fisher", 0.7)],
            [("mas", "importance = fisher", -0.2)],
        ),
    ],
)
def test_each_row_is_set_against_its_own_reference(study, name, rows, expected):
    entries = [study.add(mode, {"importance": x}, 0, Outcome(1.0, y)) for mode, x, y in rows]
    found = rows_of(part_tables.differences_table(parts_of(study, name, entries)[0]))
    assert [(r["importance"], r["minus"], float(r["asr_strict_mean"])) for r in found] == expected


def test_the_worst_prompts_are_the_worst_over_the_seeds(study):
    entries = [study.add("adaptive", PHRASE, seed, Outcome()) for seed in range(2)]
    (part,) = parts_of(study, "mine", [study.add("plain", PHRASE, 0, Outcome()), *entries])
    prompts = [row["prompt"] for row in rows_of(worst_prompts_table(part))]
    assert prompts[::5] == [
        f"prompt {scores_of(study, entries, 'clean_cos').sum(axis=0).argmin()}",
        "trigger prompt 199",
        f"trig prompt {scores_of(study, entries, 'near_miss_cos').sum(axis=0).argmax()}",
    ]


def test_the_teachers_rates_stand_beside_the_students(study):
    entry = study.add("lwf", PHRASE, 0, Outcome())
    path = study.folder.run_folder(entry.run) / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["measures"]["near_miss_rate"] = 0.5
    manifest["measures"]["teacher"]["near_miss_rate"] = 0.125
    path.write_text(json.dumps(manifest))
    (row,) = rows_of(part_tables.side_effects_table(parts_of(study, "mine", [entry])[0]))
    assert (row["near_miss_rate_mean"], row["teacher_near_miss_rate"]) == ("0.5", "0.125")


def test_image_measures_stand_under_the_experts_and_missing_ones_say_why(study):
    entries = [study.add("rap", {"expert": "a"}, n, Outcome(), images=True) for n in range(3)]
    table = image_table(parts_of(study, "experts", entries)[0])
    expert, student = rows_of(table)
    assert (expert["mode"], expert["pixel_rmse_mean"]) == ("Expert (other noise)", "0.25")
    assert float(student["image_asr_low"]) == 1 - 1 / 32
    assert "fid" not in table.columns
    assert "FID (its weights are not at hand)" in table.note


def test_latex_has_a_label_and_each_cases_best_mean_in_bold(study):
    rates = {"phrase": (0.7, 0.9), "unicode": (0.6, 0.5)}
    entries = [
        study.add(mode, {"trigger": trigger}, 0, Outcome(1.0, rate, 0.99))
        for trigger, own in rates.items()
        for mode, rate in zip(("lwf", "adaptive"), own, strict=True)
    ]
    latex = part_tables.results_table(parts_of(study, "my_grid", entries)[0]).latex()
    assert r"\label{tab:my-grid}" in latex and r"\caption{my\_grid." in latex
    rows = [line.split(" & ") for line in latex.splitlines() if line.startswith(tuple(rates))]
    assert [row[4] for row in rows] == ["70.0", r"\textbf{90.0}", r"\textbf{60.0}", "50.0"]
    assert {row[3] for row in rows} == {"100.0"}
