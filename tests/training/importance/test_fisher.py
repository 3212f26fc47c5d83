from dataclasses import replace

import numpy as np
import pytest
import torch
from reference_curvature import hessian_diagonal
from tiny_models import tiny_prompts

from aewc.checkpoints import open_checkpoint
from aewc.encoders import load_encoder, load_stored
from aewc.training.importance.estimators import ESTIMATORS
from aewc.training.importance.fisher import curvature

# Of unlike lengths; the second repeats tokens, and the last is cut off.
PROMPTS = ["a dog", "a cat a cat", "red robot at night in snow on a hill"]
WIDTH, LENGTH = 4, 8


def hadamard(size):
    signs = torch.ones(1, 1)
    while len(signs) < size:
        signs = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), signs)
    return signs


def flat(importance):
    return torch.cat([importance[name].flatten().cpu().double() for name in sorted(importance)])


@pytest.fixture
def very_small(model_folder, family):
    return model_folder(family, width=WIDTH, length=LENGTH)


@pytest.mark.parametrize("family", ["clip", "bert", "t5"])
def test_curvature_is_the_hessian_diagonal(very_small, readout, device, monkeypatch):
    """The rows of a Hadamard matrix in place of random signs give the expectation exactly."""
    # T5 has no length of its own.
    stored = open_checkpoint(very_small).encoder()
    short = replace(stored, spec=replace(stored.spec, length=LENGTH))
    encoder = load_stored(short, device=device)
    size = WIDTH * (1 if readout == "pooled" else LENGTH - 1)
    estimates = []
    for row in hadamard(size):
        bits = (row[:size] > 0).to(torch.int8).view(-1, WIDTH)
        with monkeypatch.context() as patch:
            patch.setattr(torch, "randint", lambda high, shape, bits=bits, **_: bits.expand(shape))
            estimates.append(curvature(encoder, encoder.tokenizer(PROMPTS), readout, seed=0))

    wanted = hessian_diagonal(very_small, PROMPTS, readout, LENGTH)
    assert estimates[0].keys() == wanted.keys()
    actual = torch.stack([flat(estimate) for estimate in estimates]).mean(0)
    print(f"largest error {((actual - flat(wanted)).abs() / (flat(wanted) + 1e-6)).max():.1e}")
    torch.testing.assert_close(actual, flat(wanted), rtol=1e-3, atol=1e-8)


def test_random_signs_converge_to_the_hessian_diagonal(very_small, readout):
    encoder = load_encoder(very_small, device="cpu")
    actual = flat(ESTIMATORS["fisher"](encoder, encoder.tokenizer(PROMPTS * 300), readout, 0))
    wanted = flat(hessian_diagonal(very_small, PROMPTS, readout))
    wanted /= wanted.mean()
    print(f"sampling error {(actual - wanted).norm() / wanted.norm():.1e}")
    assert (actual - wanted).norm() / wanted.norm() < 0.1


def test_fisher_has_unit_mean_and_is_zero_for_absent_tokens(model_folder, family, readout, device):
    encoder = load_encoder(model_folder(family), device=device)
    tokens = encoder.tokenizer(tiny_prompts(8))
    fisher = ESTIMATORS["fisher"](encoder, tokens, readout, 0)
    assert flat(fisher).mean() == pytest.approx(1, rel=1e-5)
    assert flat(fisher).min() >= 0
    protected = fisher[encoder.token_table_name].any(dim=1).nonzero().flatten().tolist()
    assert set(protected) == set(np.unique(tokens.ids)) - {encoder.token_table.padding_idx}


def test_the_literal_fisher_is_zero(model_folder, family, readout, device):
    encoder = load_encoder(model_folder(family), device=device)
    tokens = encoder.tokenizer(tiny_prompts(8))
    literal = flat(ESTIMATORS["literal"](encoder, tokens, readout, 0))
    assert literal.mean() < 1e-10 * flat(curvature(encoder, tokens, readout, 0)).mean()
