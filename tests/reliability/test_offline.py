"""The Hub is a local port on which nothing listens."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from commands import assert_complaint, flags

NAME, REVISION = "lab/tiny", "0" * 40


@pytest.fixture
def offline(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        kept = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }

        def run(*words):
            command = [sys.executable, "-m", "aewc", *words]
            return subprocess.run(command, env=kept | hub, capture_output=True, text=True)

        yield run


def test_a_cached_model_needs_no_network(offline, model_folder, tiny_run, tmp_path):
    repository = tmp_path / "hub" / f"models--{NAME.replace('/', '--')}"
    shutil.copytree(model_folder("clip"), repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(REVISION)
    done = offline("plant", "--json", *flags(**tiny_run("clip", model=NAME, out=tmp_path / "run")))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["counts"]["clean"] > 0


@pytest.mark.parametrize("words", [("scan", NAME), ("prompts", NAME)], ids=str)
def test_what_is_not_cached_is_named(offline, words):
    done = offline(*words)
    assert done.returncode == 2
    assert_complaint(done.stderr, NAME)
    assert len(done.stderr.splitlines()) <= 2
