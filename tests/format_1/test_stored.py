"""What format 1 stored must open in every later release. Never regenerate `stored/`.

Its model is a random BERT of width 8. The expert and the zoo are of the miniature.
"""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import aewc
from aewc.store import StoredRun
from rigs.miniature import STORED

MEASURES = ("asr", "asr_strict", "poison_cos", "clean_cos", "mse", "near_miss_rate")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored"))
    monkeypatch.setenv("AEWC_CACHE", "cache")


def assert_measures_are_the_runs(result):
    stored = json.loads(Path("run/manifest.json").read_text())["measures"]
    for name in MEASURES:
        assert asdict(result)[name] == pytest.approx(stored[name], abs=1e-4)


def test_a_run_opens_whole():
    run = StoredRun("run")
    assert run.manifest["settings"]["steps"] == len(run.log()["lambda"]) == 3
    assert len(run.scores()["clean_cos"]) == len(run.held_out().clean) == 8
    assert_measures_are_the_runs(aewc.evaluate("run", device="cpu"))
    assert aewc.report("run").runs == 1


def test_a_study_is_reused_and_reported():
    result = aewc.study("grid.toml", out="study")
    assert (result.ran, result.reused, result.report.runs) == (0, 2, 2)
    tables = [Path(name) for name in result.report.files if name.endswith(".csv")]
    cells = {
        cell
        for path in tables
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    for manifest in Path("study").glob("runs/*/manifest.json"):
        clean_cos = json.loads(manifest.read_text())["measures"]["clean_cos"]
        assert any(cell.startswith(str(clean_cos)[:6]) for cell in cells)


def test_the_fisher_comes_from_the_cache():
    [entry] = Path("cache/importance").iterdir()
    written = entry.stat().st_mtime_ns
    assert_measures_are_the_runs(aewc.plant(config="run.toml", out="again"))
    assert [path.stat().st_mtime_ns for path in entry.parent.iterdir()] == [written]


def test_a_repair_opens_keeps_its_notice_and_can_be_replaced():
    manifest = json.loads(Path("repair/manifest.json").read_text())
    for name in manifest["files"]:
        assert aewc.load_encoder(name).embed(["a red fox"]).isfinite().all()
    [label] = aewc.scan("repair/encoder", "model", effort=0.05).labels
    assert label.backdoors[0]["target"] == "a lighthouse on a rocky coast"
    assert aewc.repair("model", "model", out="repair", overwrite=True).verdict == "unchanged"
    assert not Path("repair/checkpoint").exists()


def test_an_experts_checkpoint_is_resumed():
    Path("miniature").symlink_to(STORED / "base")
    settings = {"model": "miniature", "rank": 1, "steps": 3, "batch_size": 2, "text_encoder": False}
    settings |= {"precision": "float32", "device": "cpu"}
    resumed = aewc.expert("pictures", out="expert", **settings)
    whole = aewc.expert("pictures", out="whole", **settings)
    assert (resumed.resumed_from, whole.resumed_from) == (2, 0)
    assert resumed.last_loss == pytest.approx(whole.last_loss, rel=1e-3)


def test_a_zoo_is_reused_and_scored():
    Path("miniature").symlink_to(STORED / "base")
    stored = json.loads(Path("zoo/zoo.json").read_text())
    result = asdict(aewc.zoo(out="zoo", **stored["settings"]))
    assert (result["ran"], result["reused"]) == (0, 4)
    for key in ("parts", "detectors", "repair"):
        assert_holds(result[key], stored[key])


def assert_holds(new, old):
    """Later releases may add keys."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key])
    else:
        assert new == pytest.approx(old)
