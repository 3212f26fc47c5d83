"""When the machine fails, `plant --overwrite` says why and leaves the earlier run as it was."""

import errno
import os
import shutil
import signal

import pytest
import torch
from commands import aewc, as_json, assert_complaint


@pytest.fixture(scope="module")
def earlier(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    as_json("plant", out=folder, **tiny_run("bert"))
    return folder


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def fill_the_disk(*unused):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def exhaust_the_gpu(*unused):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def exhaust_main_memory(*unused):
    torch.empty(2**60, dtype=torch.uint8)


def press_ctrl_c(*unused):
    signal.raise_signal(signal.SIGINT)


SAVING, TRAINING = "aewc.planting.plant.write_run", "aewc.training.step.Step.__call__"


@pytest.mark.parametrize(
    ("where", "failure", "message"),
    [
        (SAVING, fill_the_disk, "The disk is full"),
        (SAVING, press_ctrl_c, "Interrupted"),
        (TRAINING, press_ctrl_c, "Interrupted"),
        (TRAINING, exhaust_the_gpu, "Lower --batch-size"),
        (TRAINING, exhaust_main_memory, "Lower --batch-size"),
    ],
)
def test_a_failure_midway(earlier, tiny_run, tmp_path, monkeypatch, where, failure, message):
    out = shutil.copytree(earlier, tmp_path / "run")
    monkeypatch.setattr(where, failure)
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = aewc("plant", "--overwrite", "--json", out=out, **tiny_run("bert", seed=1))
    signal.signal(signal.SIGINT, before)
    assert (result.exit_code, result.stdout) == (3, "")
    assert_complaint(result.stderr, message)
    assert contents(out) == contents(earlier)


def test_a_full_disk_is_found_before_the_training(tiny_run, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    result = aewc("plant", out=tmp_path, **tiny_run("bert"))
    assert result.exit_code == 3
    assert_complaint(result.stderr, "The disk is too full")
    assert "Training" not in result.stderr


@pytest.mark.parametrize("writer", ["aewc.store.cache.save_file", "pathlib.Path.replace"])
def test_a_full_cache_costs_only_time(earlier, tiny_run, tmp_path, monkeypatch, writer):
    monkeypatch.setenv("AEWC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(writer, fill_the_disk)
    measures = as_json("plant", out=tmp_path / "run", **tiny_run("bert"))
    assert measures == as_json("evaluate", earlier, device="cpu")
    assert not list(tmp_path.glob("cache/importance/*"))
