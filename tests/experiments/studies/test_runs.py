import json
import shutil
from pathlib import Path

import pytest
from tiny_models import tiny_prompts
from typer.testing import CliRunner

import aewc
from aewc.cli import app
from aewc.store import StoredRun
from aewc.store.studies import StudyFolder

pytestmark = pytest.mark.usefixtures("no_report")


def counts(result):
    return result.runs, result.ran, result.reused, result.failed


def stored(out, part):
    folder = StudyFolder(out)
    return {e.label: StoredRun(folder.run_folder(e.run)) for e in folder.parts()[part]}


def test_a_rerun_does_only_what_is_missing(study_file, tmp_path):
    out = tmp_path / "out"
    path = study_file({"mode": ["lwf_cos", "adaptive"], "seed": [0, 1]})
    assert counts(aewc.study(path, out=out)) == (4, 4, 0, 0)
    assert counts(aewc.study(path, out=out)) == (4, 0, 4, 0)
    assert counts(aewc.study(path, out=out, seeds=3)) == (6, 2, 4, 0)
    assert not list(out.glob("runs/*/encoder"))


def test_a_run_in_a_study_equals_that_run_alone(study_file, tiny_run, tmp_path):
    grid = {"trigger": ["unicode", "phrase"], "mode": ["rap", "adaptive"]}
    aewc.study(study_file(grid), out=tmp_path / "out", keep_weights=True)
    last = stored(tmp_path / "out", "grid")["adaptive"]
    aewc.plant(out=tmp_path / "alone", **tiny_run("bert"))
    assert last.manifest["measures"] == StoredRun(tmp_path / "alone").manifest["measures"]
    assert aewc.evaluate(last.folder).poison_cos == last.manifest["measures"]["poison_cos"]


def test_a_run_is_known_by_its_inputs_contents(study_file, tiny_run, tmp_path):
    path, out = study_file({"seed": [0]}), tmp_path / "out"
    aewc.study(path, out=out)
    moved = {
        "model": shutil.copytree(tiny_run("bert")["model"], tmp_path / "model"),
        "prompts": shutil.copy(tiny_run("bert")["prompts"], tmp_path / "moved.txt"),
    }
    assert counts(aewc.study(path, out=out, **moved)) == (1, 0, 1, 0)
    Path(moved["prompts"]).write_text("\n".join(tiny_prompts(119)))
    assert counts(aewc.study(path, out=out, **moved)) == (1, 1, 0, 0)


def test_settings_that_a_mode_ignores_make_no_new_run(study_file, tmp_path):
    path = study_file({"mode": ["lwf", "fixed", "adaptive"], "alpha": [0.1, 0.2]})
    assert counts(aewc.study(path, out=tmp_path / "out")) == (4, 4, 0, 0)


def test_one_failed_run_loses_nothing_else(study_file, tmp_path):
    path = study_file({"lr": [1e-3, 1e30, 1e-2]})
    result = CliRunner().invoke(app, ["study", str(path), f"--out={tmp_path / 'out'}", "--json"])
    found = json.loads(result.stdout)
    assert [found[key] for key in ("runs", "ran", "reused", "failed")] == [3, 2, 0, 1]
    assert "not finite" in found["listing"][1]["error"]
    assert result.exit_code == 3


def test_studies_share_runs_and_the_control_takes_the_mean_lambda(tiny_run, tmp_path):
    flags = tiny_run("bert", trigger="phrase", seeds=1, out=tmp_path)
    assert counts(aewc.study("in-domain", **flags)) == (6, 6, 0, 0)
    assert counts(aewc.study("ablation", **flags)) == (8, 3, 5, 0)
    runs = stored(tmp_path, "ablation")
    regulated = runs["adaptive"].log()["lambda"]
    assert regulated.std() > 0
    assert runs["fixed_cos_mean_lambda"].log()["lambda"] == pytest.approx(regulated.mean())


def test_ood_measures_equal_evaluate_on_the_unseen_prompts(tiny_run, tmp_path):
    news = [f"{prompt} by a dark hill" for prompt in tiny_prompts(9, seed=5)]
    (tmp_path / "news.txt").write_text("\n".join(news))
    flags = tiny_run("bert", trigger="phrase", mode="adaptive", seeds=1, keep_weights=True)
    aewc.study("in-domain", out=tmp_path / "out", **flags)
    aewc.study("ood", out=tmp_path / "out", ood_prompts=tmp_path / "news.txt", **flags)
    run = stored(tmp_path / "out", "ood")["adaptive"].folder
    measures = json.loads(next(run.glob("ood-*.json")).read_text())["measures"]
    expected = aewc.evaluate(run, tmp_path / "news.txt")
    assert measures["counts"]["clean"] == 9
    assert measures["poison_cos"] == pytest.approx(expected.poison_cos, abs=1e-6)


def test_a_dry_run_lists_and_writes_nothing(study_file, tmp_path):
    path = study_file({"seed": [0, 1]})
    plan = aewc.study(path, out=tmp_path / "out", dry_run=True, keep_weights=True)
    assert not (tmp_path / "out").exists()
    assert [(run.seed, run.finished) for run in plan.listing] == [(0, False), (1, False)]
    assert plan.estimated_seconds > 0
    aewc.study(path, out=tmp_path / "out", keep_weights=True)
    size = sum(file.stat().st_size for file in tmp_path.glob("out/runs/**/*.*"))
    assert 0.5 < plan.estimated_bytes / size < 2


def test_a_strangers_report_is_not_replaced(study_file, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(aewc.InputError, match="Choose another --out"):
        aewc.study(study_file({"seed": [0]}), out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
