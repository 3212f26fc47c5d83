"""Kronecker factors against dense matrices."""

import numpy as np
import pytest
import torch
from tiny_models import tiny_prompts
from torch import nn

import aewc
from aewc.store import StoredRun
from aewc.training.importance.estimators import ESTIMATORS
from aewc.training.importance.kronecker import Kronecker


def dense(factors):
    """The matrix that the factors stand for, from their product with each unit shift."""
    basis = torch.eye(factors.shape.numel()).view(-1, *factors.shape)
    return torch.stack([factors.times(shift).flatten() for shift in basis]).double()


def test_the_factors_are_the_dense_hessian_where_kfac_is_exact(monkeypatch):
    """For one input, each layer's Hessian is a Kronecker product. All signs give it exactly."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4))
    x = torch.randn(3)
    signs = iter(torch.cartesian_prod(*[torch.arange(2)] * 4))
    monkeypatch.setattr(torch, "randint", lambda high, shape, **_: next(signs).view(shape))
    found = aewc.estimate_importance(model, lambda m, x: m(x), [x] * 16, estimator="kfac")

    start = model.double()(x.double()).detach()

    def loss(weights):
        return 1 - torch.cosine_similarity(
            torch.func.functional_call(model, weights, x.double()), start, dim=0
        )

    weights = dict(model.named_parameters())
    hessian = torch.func.hessian(loss)(weights)
    blocks = {n: hessian[n][n].reshape(w.numel(), -1).detach() for n, w in weights.items()}
    mean = torch.cat([block.diagonal() for block in blocks.values()]).mean()
    for name, block in blocks.items():
        is_matrix = name.endswith("weight")
        actual = dense(found[name]) if is_matrix else found[name].double()
        wanted = block if is_matrix else block.diagonal()
        torch.testing.assert_close(actual, wanted / mean, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_low_rank_keeps_the_leading_directions_and_the_diagonal(seed):
    random = np.random.default_rng(seed)
    matrices = [np.cov(random.normal(size=(size, 9))) for size in (4, 6)]
    whole = Kronecker.of_matrices(*(torch.tensor(each).float() for each in matrices))
    cut = []
    for matrix in matrices:
        u, s, _ = np.linalg.svd(matrix)
        leading = u[:, :2] * s[:2] @ u[:, :2].T
        cut.append(leading + np.diag(np.diag(matrix - leading)))
    np.testing.assert_allclose(dense(whole.with_rank(2)), np.kron(*cut), atol=1e-5)
    np.testing.assert_allclose(dense(whole.with_rank(6)), np.kron(*matrices), atol=1e-5)


@pytest.mark.parametrize("family", ["clip", "bert", "siglip"])
def test_batches_give_the_factors_of_single_prompts(model_folder, family, readout, monkeypatch):
    monkeypatch.setattr(torch, "randint", lambda high, shape, **_: torch.ones(shape))
    encoder = aewc.load_encoder(model_folder(family), device="cpu")
    prompts = tiny_prompts(6)

    def embed(model, prompt):
        [rows] = encoder.one_per_row(encoder.tokenizer([prompt]), readout)
        return encoder.read(rows, readout)[:, 1 if readout == "sequence" else 0 :]

    found = ESTIMATORS["kfac"](encoder, encoder.tokenizer(prompts), readout, 0)
    for weight in encoder.trainable().values():
        weight.requires_grad_()
    wanted = aewc.estimate_importance(encoder.model, embed, prompts, estimator="kfac")
    assert sum(isinstance(each, Kronecker) for each in found.values()) >= 12
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("into", ["encoder", "lora"])
def test_plant_takes_the_factors_and_their_rank(tiny_run, tmp_path, into):
    penalties = []
    for name, rank in [("fisher", None), ("kfac", None), ("kfac", 2), ("kfac", 64)]:
        out = tmp_path / f"{name}{rank}"
        aewc.plant(out=out, **tiny_run("bert", importance=name, importance_rank=rank, into=into))
        penalties.append(StoredRun(out).log()["loss_ewc"][-1])
    assert len(set(penalties[:3])) == 3 and penalties[3] == penalties[1] > 0
    with pytest.raises(aewc.InputError, match="needs --importance kfac"):
        aewc.plant(out=tmp_path / "other", **tiny_run("bert", importance_rank=2))
