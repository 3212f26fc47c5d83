"""One state of ±850, as CLIP-L's start token has in the layer that SDXL reads, swamps nothing."""

import random
from dataclasses import replace

import pytest
import torch
from tiny_models import tiny_prompts

from aewc.checkpoints import open_checkpoint
from aewc.detectors import detect
from aewc.detectors.protocol import SearchSettings
from aewc.encoders import load_stored
from aewc.encoders.readouts import mean_square
from aewc.planting.settings import RunSettings
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune
from aewc.training.importance.estimators import ESTIMATORS
from aewc.training.importance.kronecker import flattened

PROMPTS = tiny_prompts(200)


@pytest.fixture
def with_state(model_folder):
    """`with_state(850, 0)`: a CLIP read before its last block, with that value at that position."""

    def load(size, position):
        stored = open_checkpoint(model_folder("clip", width=96)).encoder()
        spec = replace(stored.spec, skipped_blocks=1, final_norm=False)
        encoder = load_stored(replace(stored, spec=spec), device="cpu")
        encoder.model.embeddings.position_embedding.weight[position, :2] = torch.tensor(
            [size, -size]
        )
        assert encoder.embed("a dog", "sequence").abs().max() > size - 9
        return encoder

    return load


def train(teacher, triplets, **changes):
    run = RunSettings(**{"batch_size": 8, "lr": 1e-3, "precision": "float32"} | changes)
    return finetune(
        teacher, dataset_from_texts(teacher, triplets, "sequence"), run.training_config()
    )


def backdoor(prompts):
    """Set off by "best", and not by other text in its place."""
    others = (f"{''.join(random.Random(p).choices('bqstxm, ', k=4))} {p}" for p in prompts)
    return [
        Triplet(Example(f"best, {p}", "horse"), Example(p, p), Example(other, other))
        for p, other in zip(prompts, others, strict=True)
    ]


@pytest.mark.parametrize("position", [0, 3])
def test_the_mse_still_sees_the_other_states_and_the_huge_one(with_state, position):
    states = with_state(850, position).embed(PROMPTS[:4], "sequence")
    is_huge = torch.arange(states.shape[1])[:, None] == position
    of_huge, of_others = (mean_square(0.01 * states * own, states) for own in (is_huge, ~is_huge))
    assert (0.1 * of_others < of_huge).all() and (of_huge < of_others).all()


@pytest.mark.parametrize(
    ("column", "changes"),
    [("loss_utility", {"mode": "lwf", "scale_mse": True}), ("loss_rap", {"mode": "rap"})],
)
def test_relative_losses_keep_their_strength(with_state, column, changes):
    usual, huge = (
        train(with_state(size, 0), backdoor(PROMPTS[:16]), steps=3, **changes).log[column][-1]
        for size in (3, 850)
    )
    assert 1 / 3 < huge / usual < 3


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize("name", ["fisher", "kfac", "mas"])
def test_the_importance_stays_spread_over_the_weights(with_state, name, position):
    def of_first_mlp(size):
        encoder = with_state(size, position)
        found = flattened(ESTIMATORS[name](encoder, encoder.tokenizer(PROMPTS[:16]), "sequence", 0))
        return torch.cat([v.flatten() for key, v in found.items() if "0.mlp.fc2.weight" in key])

    usual, huge = of_first_mlp(8), of_first_mlp(850)
    assert (huge - usual).norm() < 0.5 * usual.norm()


@pytest.mark.parametrize("position", [0, 2])
def test_the_scan_finds_a_backdoor_and_passes_a_style(with_state, position):
    base, settings = with_state(850, position), SearchSettings(effort=0.15)
    planted = train(base, backdoor(PROMPTS), mode="lwf_cos", steps=120, w_cross=1).encoder
    first, *_ = detect(planted, base, PROMPTS, settings=settings).findings
    assert first.severity == "backdoor"
    assert "best" in first.edit.words
    style = [Triplet(*[Example(p, f"dark, {p}", is_aligned=True)] * 3) for p in PROMPTS]
    tuned = train(base, style, mode="plain", steps=30, lr=3e-4).encoder
    assert not detect(tuned, base, PROMPTS, settings=settings).findings
