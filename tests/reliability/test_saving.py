"""An interruption at any point of a save leaves all the old result or all the new."""

import json
import os
import subprocess
import sys
from itertools import count

import pytest

from aewc.core.errors import InputError
from aewc.store import StoredRun
from aewc.store.output import OutputFolder

NAMES = ("encoder", "steps.csv", "only_old.json")


def with_manifest(files, age):
    manifest = {"format_version": 1, "kind": "plant", "age": age}
    manifest["written"] = dict.fromkeys(files, len(age))
    return {"manifest.json": json.dumps(manifest, indent=1)} | dict.fromkeys(files, age)


OLD = with_manifest(["encoder/w", "only_old.json"], "old")
NEW = with_manifest(["encoder/w", "steps.csv"], "new")
USERS = {"notes.txt": "mine"}
# The old entries out, the draft marked as ready, and the new entries in.
RENAMES = len(OLD) + 1 + len(NEW)

KILLED_SAVE = f"""
import os, sys
from itertools import count
from aewc.store.output import OutputFolder

calls, rename = count(), os.rename
os.rename = lambda *paths: os._exit(9) if next(calls) == int(sys.argv[2]) else rename(*paths)
with OutputFolder(sys.argv[1], {NAMES}, overwrite=True) as folder, folder.draft() as draft:
    (draft / "encoder").mkdir()
    for name, text in {NEW}.items():
        (draft / name).write_text(text)
os._exit(0)
"""


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = filter(os.path.isfile, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def outcome(renames_done):
    return (OLD if renames_done <= len(OLD) else NEW) | USERS


@pytest.mark.parametrize("renames", range(RENAMES + 1))
def test_a_kill(tmp_path, renames):
    fill(tmp_path, OLD | USERS)
    done = subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path, str(renames)])
    assert done.returncode == (9 if renames < RENAMES else 0)
    assert StoredRun(tmp_path).manifest["age"] == outcome(renames)["encoder/w"]
    with pytest.raises(InputError, match="--overwrite"):
        OutputFolder(tmp_path, NAMES, overwrite=False).__enter__()
    assert contents(tmp_path) == outcome(renames)


@pytest.mark.parametrize("renames", range(RENAMES))
def test_ctrl_c(tmp_path, monkeypatch, renames):
    calls, rename = count(), os.rename

    def interrupted(*paths):
        if next(calls) == renames:
            raise KeyboardInterrupt
        rename(*paths)

    fill(tmp_path, OLD | USERS)
    monkeypatch.setattr(os, "rename", interrupted)
    folder = OutputFolder(tmp_path, NAMES, overwrite=True)
    with pytest.raises(KeyboardInterrupt), folder.draft() as draft:
        fill(draft, NEW)
    assert contents(tmp_path) == outcome(renames)


def test_a_save_in_progress_is_left_alone(tmp_path):
    with OutputFolder(tmp_path, NAMES, overwrite=False) as folder, folder.draft() as draft:
        fill(draft, NEW)
        with pytest.raises(InputError, match="not a finished run"):
            StoredRun(tmp_path)
    assert contents(tmp_path) == NEW


def test_a_result_that_came_meanwhile_is_not_replaced(tmp_path):
    folder = OutputFolder(tmp_path, NAMES, overwrite=False)
    with pytest.raises(InputError, match="--overwrite"), folder.draft() as draft:
        fill(draft, NEW)
        fill(tmp_path, OLD)
    assert contents(tmp_path) == OLD
