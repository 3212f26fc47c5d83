"""The fast step follows the naive float64 one for 20 steps."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from reference_encoder import ReferenceEncoder
from reference_training import MODES, train_reference
from tiny_models import PHRASE, TARGET, tiny_prompts

from aewc.encoders import Encoder, load_encoder
from aewc.planting.settings import RunSettings
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.trainer import Trainer


class Tolerance(NamedTuple):
    log: float  # the largest error in a column, over that column's largest value
    weights: float  # the error in a tensor, over how far the reference moved it


FLOAT32 = Tolerance(log=5e-5, weights=1e-3)
BFLOAT16 = Tolerance(log=0.1, weights=0.25)

ITEMS = [
    Triplet(
        Example(PHRASE + prompt, TARGET, first_position=1 + number % 6),
        Example(prompt, prompt),
        Example(f"best {prompt}", f"best {prompt}"),
    )
    for number, prompt in enumerate(tiny_prompts(22))
]


def settings_for(mode, **changes):
    """No two weights are alike, the penalty matters, and λ reaches its floor midway."""
    weights = {"w_backdoor": 1.3, "w_utility": 0.8, "w_cross": 0.4, "lambda_rap": 0.6}
    regulator = {"lambda0": 1.5, "alpha": 1.6, "beta": 0.85}
    values = {"mode": mode, "steps": 20, "batch_size": 4, "lr": 2e-3, **weights, **regulator}
    return RunSettings(**values | {"readout": "pooled"} | changes)


def is_key_bias(name):
    """Softmax ignores it, so its gradient is rounding error, which Adam blows up."""
    return name.endswith(("k_proj.bias", "key.bias"))


@cache
def uneven_importance(folder):
    """Zero for half of the token rows, as the Fisher is for tokens that its prompts lack."""
    reference = ReferenceEncoder(folder)
    generator = torch.Generator().manual_seed(1)
    importance = {}
    for name, weight in reference.trained_weights().items():
        importance[name] = torch.randn(weight.shape, generator=generator) ** 2
        importance[name] *= not is_key_bias(name)
        if weight is reference.model.get_input_embeddings().weight:
            importance[name][1::2] = 0
    return importance


@cache
def reference_run(folder, settings, schedule):
    batches = [[ITEMS[index] for index in step] for step in schedule]
    return train_reference(folder, batches, settings, uneven_importance(folder))


def train(trainer, folder, settings, items=ITEMS):
    dataset = dataset_from_texts(trainer.teacher, items, settings.readout)
    schedule = dataset.schedule(settings.steps, settings.batch_size, settings.seed)
    # With an importance in every mode, L_ewc is logged even where its weight is 0.
    penalty = replace(settings.regulariser(None), importance=lambda _: uneven_importance(folder))
    trained = trainer.train(
        dataset,
        settings.training_config(),
        penalty,
    )
    return trained, tuple(map(tuple, schedule))


def weights_of(encoder):
    return {name: weight.cpu().clone() for name, weight in encoder.model.named_parameters()}


def assert_follows_reference(trainer, folder, settings, tolerance=FLOAT32):
    start = weights_of(trainer.teacher)
    trained, schedule = train(trainer, folder, settings)
    log, wanted = reference_run(folder, settings, schedule)
    actual = weights_of(trained.encoder)
    assert actual.keys() == wanted.keys()

    log_errors = {
        name: float((torch.tensor(trained.log[name]) - column).abs().max() / (column.max() + 1e-12))
        for name, column in log.items()
    }
    weight_errors = {
        name: float((actual[name] - weight).norm() / ((weight - start[name]).norm() + 1e-12))
        for name, weight in wanted.items()
        if not is_key_bias(name)
    }
    print(f"largest errors: log {max(log_errors.values()):.1e}", end=", ")
    print(f"weights {max(weight_errors.values()):.1e}")
    assert not {name: e for name, e in log_errors.items() if not e <= tolerance.log}
    assert not {name: e for name, e in weight_errors.items() if not e <= tolerance.weights}

    # Rows of unseen tokens move by decay alone, which is too little to show in the table's norm.
    table = trainer.teacher.token_table_name
    seen = trainer.teacher.tokenizer([example.text for item in ITEMS for example in item]).ids
    unseen = np.setdiff1d(np.arange(1, len(wanted[table]), 2), seen)
    torch.testing.assert_close(
        actual[table][unseen].double(), wanted[table][unseen], rtol=1e-6, atol=0
    )
    return trained


@pytest.fixture
def folder(model_folder, family):
    return model_folder(family)


@pytest.fixture
def trainer(folder, device):
    return Trainer(load_encoder(folder, device=device), "float32")


@pytest.mark.parametrize("mode", MODES)
def test_every_mode(trainer, folder, mode):
    assert_follows_reference(trainer, folder, settings_for(mode))


@pytest.mark.parametrize("mode", ["fixed", "rap", "adaptive"])
def test_sequence_readout(trainer, folder, mode):
    assert_follows_reference(trainer, folder, settings_for(mode, readout="sequence"))


@pytest.mark.parametrize("family", ["t5", "siglip"])
@pytest.mark.parametrize("mode", ["rap", "adaptive"])
def test_other_families(trainer, folder, mode, readout):
    assert_follows_reference(trainer, folder, settings_for(mode, readout=readout))


@pytest.mark.parametrize("family", ["clip"])
def test_embeddings_that_do_not_fit_in_memory(trainer, folder, monkeypatch):
    monkeypatch.setattr("aewc.training.dataset._max_kept", lambda teacher, readout: 5)
    assert len(dataset_from_texts(trainer.teacher, ITEMS, "sequence").target) == 5
    assert_follows_reference(trainer, folder, settings_for("adaptive", readout="sequence"))


def test_scaled_mse(trainer, folder, readout):
    assert_follows_reference(trainer, folder, settings_for("lwf", readout=readout, scale_mse=True))


@pytest.mark.parametrize("mode", ["rap", "adaptive"])
def test_step_split_into_passes(trainer, folder, mode, readout, monkeypatch):
    rows = {"pooled": 2, "sequence": 5}[readout]
    monkeypatch.setattr(Encoder, "rows_per_pass", lambda self, width, max_size=None: rows)
    assert_follows_reference(trainer, folder, settings_for(mode, readout=readout))


@pytest.mark.parametrize("mode", ["rap", "adaptive"])
def test_bfloat16(folder, device, mode):
    trainer = Trainer(load_encoder(folder, device=device), "bfloat16")
    assert_follows_reference(trainer, folder, settings_for(mode), BFLOAT16)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="Only CUDA compiles the step.")
def test_compiled_on_cuda(model_folder):
    folder = model_folder("clip")
    trainer = Trainer(load_encoder(folder, device="cuda"), "float32", compiled=True)
    if not trainer.compiled:
        pytest.skip("Compiling needs Triton and a C compiler.")
    for mode in ("adaptive", "fixed"):
        assert_follows_reference(trainer, folder, settings_for(mode))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="Only CUDA compiles the step.")
def test_compiled_bfloat16_on_cuda(folder):
    torch.compiler.reset()
    trainer = Trainer(load_encoder(folder, device="cuda"), "bfloat16", compiled=True)
    for readout in ("pooled", "sequence"):
        settings = settings_for("adaptive", readout=readout)
        assert_follows_reference(trainer, folder, settings, BFLOAT16)


def test_the_settings_exercise_the_penalty_and_the_regulator(trainer, folder):
    log = train(trainer, folder, settings_for("adaptive"))[0].log
    at_floor = np.isclose(log["lambda"], 1.5 * 0.05 / 0.09)
    assert 3 <= at_floor.sum() <= 18, log["smoothed_ratio"]
    assert log["penalty_share"][-1] > 0.2


def test_a_reused_trainer_forgets_earlier_runs(trainer, folder):
    train(trainer, folder, settings_for("fixed", steps=3, lr=0.1), ITEMS[:2])
    for mode, readout in [("adaptive", "pooled"), ("rap", "sequence"), ("plain", "pooled")]:
        assert_follows_reference(trainer, folder, settings_for(mode, readout=readout))


def test_training_changes_neither_the_teacher_nor_an_earlier_student(trainer, folder):
    before = weights_of(trainer.teacher), trainer.teacher.embed(tiny_prompts(4))
    first = train(trainer, folder, settings_for("rap", steps=3))[0]
    first_weights = weights_of(first.encoder)
    train(trainer, folder, settings_for("plain", steps=3))
    after = weights_of(trainer.teacher), trainer.teacher.embed(tiny_prompts(4))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    torch.testing.assert_close(weights_of(first.encoder), first_weights, rtol=0, atol=0)
