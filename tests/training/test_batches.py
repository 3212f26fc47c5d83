import pytest
from tiny_models import TARGET, tiny_prompts

from aewc.encoders import load_encoder
from aewc.training import trainer as loop
from aewc.training.batches import BatchLoader
from aewc.training.config import TrainingConfig
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune


def test_the_filler_rows_that_graphs_need_change_nothing(model_folder, family, monkeypatch):
    teacher = load_encoder(model_folder(family), device="cpu")
    items = [
        Triplet(Example(f"best {prompt}", TARGET), Example(prompt, prompt), Example(prompt, prompt))
        for prompt in tiny_prompts(30)
    ]
    dataset = dataset_from_texts(teacher, items, "pooled")
    config = TrainingConfig(steps=8, batch_size=5, lr=1e-3, w_rap=1, precision="float32")
    exact = finetune(teacher, dataset, config).log

    monkeypatch.setattr(
        loop, "BatchLoader", lambda *given, few_shapes: BatchLoader(*given, few_shapes=True)
    )
    monkeypatch.setitem(loop._STEPS_PER_CHECK, "cpu", 5)
    filled = finetune(teacher, dataset, config).log
    assert filled["loss"] == pytest.approx(exact["loss"], rel=1e-4)
