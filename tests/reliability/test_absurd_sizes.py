"""A suspect that claims an absurd size is refused by a process that cannot take much memory."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from commands import assert_complaint

resource = pytest.importorskip("resource")

MAX_BYTES, MAX_CPU_SECONDS = 2**31, 15  # importing a CUDA build of torch takes a part of both


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))


def config_with(**claims):
    def spoil(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | claims))

    return spoil


def huge_header(folder):
    (folder / "model.safetensors").write_bytes((2**40).to_bytes(8, "little") + b"{}")


def huge_tensor(folder):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2**20] * 2, "data_offsets": [0, 2**42]}})
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode())


def huge_file(name):
    return lambda folder: os.truncate(folder / name, 2 * MAX_BYTES)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (config_with(vocab_size=10**12), "from 1 to 1,000,000"),
        (config_with(num_hidden_layers=10**6), "from 1 to 64"),
        (config_with(hidden_size=8192, intermediate_size=65_536, vocab_size=10**6), "not fit"),
        (huge_header, "header claims"),
        (huge_tensor, "no whole safetensors file"),
        (huge_file("config.json"), "larger than 4 MiB"),
        (huge_file("tokenizer.json"), "larger than 64 MiB"),
    ],
)
def test_it_is_refused(model_folder, tmp_path, spoil, message):
    base = model_folder("bert")
    spoil(suspect := shutil.copytree(base, tmp_path / "suspect"))
    done = subprocess.run(
        [sys.executable, "-m", "aewc", "scan", suspect, "--base", base],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert_complaint(done.stderr, message)
