import json
import os
import subprocess
import sys
import time

import pytest
import submitit

import aewc
from aewc.store.drafts import MANIFEST

GRID = {"mode": ["lwf", "adaptive"], "seed": [0, 1, 2]}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """The number of threads decides how sums round, so all processes here get the same."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(before)


def results(out):
    return {
        path.parent.name: (
            json.loads(path.read_text())["measures"],
            (path.parent / "steps.csv").read_text(),
        )
        for path in out.glob("runs/*/manifest.json")
    }


def tables(out):
    return {path.name: path.read_bytes() for path in out.glob("report/**/*.csv")}


def test_a_killed_study_ends_as_one_left_alone(study_file, tmp_path):
    path, killed, alone = study_file(GRID, steps=15), tmp_path / "killed", tmp_path / "alone"
    command = [sys.executable, "-m", "aewc", "study", path, "--out", killed]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(killed.glob("runs/*/manifest.json"))) < 2:
            time.sleep(0.01)
        process.kill()
    resumed = aewc.study(path, out=killed)
    aewc.study(path, out=alone)
    assert resumed.reused >= 2
    assert results(killed) == results(alone)
    assert tables(killed) == tables(alone) != {}


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("moves", range(3))
def test_a_kill_between_a_runs_files(study_file, tmp_path, monkeypatch, moves):
    path, rename, allowed = study_file({"seed": [0]}), os.rename, iter(range(moves))

    def dying_rename(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        rename(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", dying_rename)
        aewc.study(path, out=tmp_path / "killed")
    assert not list(tmp_path.glob(f"killed/runs/*/{MANIFEST}"))
    # Once its files are whole, the run is not trained again.
    assert aewc.study(path, out=tmp_path / "killed").ran == (moves == 0)
    aewc.study(path, out=tmp_path / "alone")
    assert results(tmp_path / "killed") == results(tmp_path / "alone")


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("slurm", [False, True])
def test_two_workers_share_one_folder(study_file, tmp_path, monkeypatch, slurm):
    monkeypatch.setattr(
        "aewc.experiments.workers.slurm._executor",
        lambda logs: submitit.AutoExecutor(logs, cluster="local"),
    )
    path = study_file(GRID, steps=15)
    shared = aewc.study(path, out=tmp_path / "two", workers=2, slurm=slurm, slurm_gpus=0)
    aewc.study(path, out=tmp_path / "one")
    assert (shared.ran, shared.reused, shared.failed) == (6, 0, 0)
    assert results(tmp_path / "two") == results(tmp_path / "one")


@pytest.mark.usefixtures("no_report")
def test_a_worker_stops_at_slurms_time_limit(study_file, tmp_path, monkeypatch):
    started = []

    def time_is_up(*arguments):
        started.append(1)
        raise submitit.core.utils.UncompletedJobError("timed-out and not checkpointable")

    monkeypatch.setattr("aewc.training.step.Step.__call__", time_is_up)
    with pytest.raises(submitit.core.utils.UncompletedJobError):
        aewc.study(study_file(GRID), out=tmp_path / "out")
    assert len(started) == 1


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("has_record", [True, False])
def test_a_study_resumed_on_other_hardware_keeps_its_precision(
    study_file, tmp_path, monkeypatch, has_record
):
    out = tmp_path / "out"
    for seeds, has_bfloat16 in ((1, False), (2, True)):
        monkeypatch.setattr("aewc.encoders.devices.has_bfloat16", lambda _, has=has_bfloat16: has)
        result = aewc.study(study_file({}, precision="auto"), out=out, seeds=seeds)
        if not has_record:  # as a release without that file left the study
            (out / "precision.json").unlink(missing_ok=True)
            for path in out.glob("runs/*/manifest.json"):
                manifest = json.loads(path.read_text())
                manifest["settings"]["precision"] = "auto"
                path.write_text(json.dumps(manifest))
    manifests = [json.loads(path.read_text()) for path in out.glob("runs/*/manifest.json")]
    assert (result.ran, result.reused) == (1, 1)
    assert [each["training"]["precision"] for each in manifests] == ["float32"] * 2
