"""The step is compiled only where Triton can build and run it. The GPU is simulated."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from tiny_models import tiny_prompts

from aewc.encoders import load_encoder
from aewc.training.config import NO_PENALTY, TrainingConfig
from aewc.training.dataset import Example, Triplet, dataset_from_texts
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


def test_the_compiled_parts_are_each_one_graph_with_the_same_result(model_folder):
    """Traced as on CUDA, but run with PyTorch's own kernels."""
    teacher = load_encoder(model_folder("clip"), device="cpu")
    triplets = [Triplet(Example(p, "a dog"), *[Example(p, p)] * 2) for p in tiny_prompts(2)]
    dataset = dataset_from_texts(teacher, triplets, "sequence")
    config = TrainingConfig(steps=2, batch_size=2, lr=1e-3, w_contrast=1)
    trainer = Trainer(teacher, "float32")
    wanted = trainer.train(dataset, config, NO_PENALTY).log
    step = trainer._built[0]
    trace = partial(torch.compile, backend="aot_eager", fullgraph=True)
    step.update, step.weighted_losses = trace(step.update), trace(step.weighted_losses)
    torch.testing.assert_close(trainer.train(dataset, config, NO_PENALTY).log, wanted)
