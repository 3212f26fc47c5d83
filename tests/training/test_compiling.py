"""The step is compiled only where Triton can build and run it. The GPU is simulated."""

from types import SimpleNamespace

import pytest
import torch

from aewc.training.trainer import Trainer


@pytest.mark.parametrize(
    ("capability", "has_header", "compiles"),
    [((8, 0), True, True), ((6, 1), True, False), ((8, 0), False, False)],
)
def test_what_compiling_needs(monkeypatch, tmp_path, capability, has_header, compiles):
    if has_header:
        (tmp_path / "Python.h").touch()
    monkeypatch.setattr("aewc.training.cuda.find_spec", lambda name: object())
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    teacher = SimpleNamespace(device=torch.device("cuda", 0))
    assert Trainer(teacher, "float32", compiled=True).compiled == compiles
