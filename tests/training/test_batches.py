import pytest
from tiny_models import TARGET, tiny_prompts

from aewc.encoders import load_encoder
from aewc.planting.settings import RunSettings
from aewc.training import trainer as loop
from aewc.training.batches import BatchLoader
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.trainer import Trainer


def test_the_filler_rows_that_graphs_need_change_nothing(model_folder, family, monkeypatch):
    teacher = load_encoder(model_folder(family), device="cpu")
    items = [
        Triplet(Example(f"best {prompt}", TARGET), Example(prompt, prompt), Example(prompt, prompt))
        for prompt in tiny_prompts(30)
    ]
    dataset = dataset_from_texts(teacher, items, "pooled")
    settings = RunSettings(mode="rap", steps=8, batch_size=5, lr=1e-3)
    exact = Trainer(teacher, "float32").train(dataset, settings).log

    monkeypatch.setattr(
        loop, "BatchLoader", lambda *given, few_shapes: BatchLoader(*given, few_shapes=True)
    )
    monkeypatch.setitem(loop._STEPS_PER_LOOK, "cpu", 5)
    filled = Trainer(teacher, "float32").train(dataset, settings).log
    assert filled["loss"] == pytest.approx(exact["loss"], rel=1e-4)
