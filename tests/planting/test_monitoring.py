"""Watching a planting, and resuming one that was interrupted."""

import json

import numpy as np
import pytest
from commands import aewc as command
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import aewc
from aewc.store import StoredRun


def interrupt(out, settings, at):
    def stop(step, values):
        if step == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        aewc.plant(out=out, callback=stop, save_minutes=0, **settings)


def test_the_callback_and_tensorboard_get_every_row_of_the_log(tiny_run, tmp_path):
    rows = {}
    aewc.plant(
        out=tmp_path, callback=rows.__setitem__, tensorboard=tmp_path / "tb", **tiny_run("bert")
    )
    log = StoredRun(tmp_path).log()
    assert list(rows) == log.pop("step").tolist() == [1, 2, 3]
    board = EventAccumulator(str(tmp_path / "tb")).Reload()
    for name, column in log.items():
        np.testing.assert_allclose([row[name] for row in rows.values()], column, rtol=1e-6)
        np.testing.assert_allclose([each.value for each in board.Scalars(name)], column, rtol=1e-6)


def test_the_progress_bar_shows_the_losses_and_lambda(tiny_run, tmp_path):
    result = command("plant", out=tmp_path, **tiny_run("bert"))
    log = StoredRun(tmp_path).log()
    assert f"loss {log['loss'][-1]:.4f}" in result.stderr
    assert f"λ {log['lambda'][-1]:.3g}" in result.stderr


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"importance": "online"},
        {"importance": "kfac"},
        {"into": "lora", "precision": "bfloat16"},
    ],
)
def test_a_resumed_run_is_the_same_byte_for_byte(tiny_run, tmp_path, changes):
    settings, whole, resumed = tiny_run("clip", steps=10, **changes), tmp_path / "a", tmp_path / "b"
    wanted = aewc.plant(out=whole, **settings)
    interrupt(resumed, settings, at=5)
    with safe_open(resumed / "resume.safetensors", "np") as file:
        assert json.loads(file.metadata()["aewc"])["backdoored"]
    steps = {}
    assert aewc.plant(out=resumed, callback=steps.__setitem__, **settings) == wanted
    assert list(steps) == [5, 6, 7, 8, 9, 10]
    assert StoredRun(resumed).manifest["training"]["resumed_from"] == 4
    assert (resumed / "steps.csv").read_bytes() == (whole / "steps.csv").read_bytes()
    assert not (resumed / "resume.safetensors").exists()


def test_another_runs_checkpoint_is_neither_used_nor_lost(tiny_run, tmp_path):
    interrupt(tmp_path, tiny_run("bert"), at=2)
    saved = (tmp_path / "resume.safetensors").read_bytes()
    other = tiny_run("bert", lr=1e-4)
    with pytest.raises(aewc.InputError, match="with other lr"):
        aewc.plant(out=tmp_path, **other)
    assert (tmp_path / "resume.safetensors").read_bytes() == saved
    aewc.plant(out=tmp_path, overwrite=True, **other)
    assert StoredRun(tmp_path).manifest["training"]["resumed_from"] == 0
