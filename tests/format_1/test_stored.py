"""What format 1 stored must open in every later release. Never regenerate `stored/`.

Its model is a random BERT of width 8.
"""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import aewc
from aewc.store import StoredRun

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
    assert run.settings.steps == len(run.log()["lambda"]) == 3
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
