import pytest
import torch
from reference_encoder import ReferenceEncoder, cosines
from tiny_models import tiny_prompts

import aewc
from aewc.store import StoredRun
from aewc.training.importance import fisher as online
from aewc.training.importance.estimators import ESTIMATORS

PROMPTS = tiny_prompts(40)


def estimate(name, folder, device, readout="pooled", prompts=PROMPTS):
    encoder = aewc.load_encoder(folder, device=device)
    return ESTIMATORS[name](encoder, encoder.tokenizer(prompts), readout, 0)


def relative_error(found, expected):
    """`expected` is scaled to mean 1 here. Key biases have no true gradient, only rounding."""
    names = [name for name in found if not name.endswith(("key.bias", "k_proj.bias"))]
    a, b = (torch.cat([each[n].flatten().cpu() for n in names]) for each in (found, expected))
    mean = torch.cat([values.flatten() for values in expected.values()]).mean()
    return (a - b / mean).norm() / (b / mean).norm()


def test_mas_is_the_mean_magnitude_of_each_prompts_gradient(model_folder, family, readout, device):
    reference = ReferenceEncoder(model_folder(family))
    weights = reference.trained_weights()
    expected = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for prompt in PROMPTS[:6]:
        output = reference.read([prompt], readout).embeddings
        output = output if readout == "pooled" else output[:, 1:]
        gradients = torch.autograd.grad(output.square().sum(), list(weights.values()))
        for name, gradient in zip(weights, gradients, strict=True):
            expected[name] += gradient.abs()
    found = estimate("mas", model_folder(family), device, readout, PROMPTS[:6])
    assert relative_error(found, expected) < 1e-3


def test_si_is_the_path_integral_of_relearning(model_folder, family, device):
    teacher, learner = (
        ReferenceEncoder(model_folder(family)),
        ReferenceEncoder(model_folder(family)),
    )
    weights, generator = learner.trained_weights(), torch.Generator().manual_seed(0)
    for weight in weights.values():
        weight.data += 1e-3 * torch.randn(weight.shape, generator=generator)
    path = [{name: weight.detach().clone() for name, weight in weights.items()}]
    gradients = []
    optimizer = torch.optim.Adam(weights.values(), 1e-4)
    for batch in (PROMPTS[:16], PROMPTS[16:32], PROMPTS[32:]):
        optimizer.zero_grad()
        (
            1 - cosines(learner.read(batch, "pooled").embeddings, teacher.embed(batch))
        ).mean().backward()
        optimizer.step()
        gradients.append({name: weight.grad.clone() for name, weight in weights.items()})
        path.append({name: weight.detach().clone() for name, weight in weights.items()})
    expected = {}
    for name in weights:
        credit = sum(-gradients[t][name] * (path[t + 1][name] - path[t][name]) for t in range(3))
        expected[name] = credit.clamp_min(0) / ((path[-1][name] - path[0][name]) ** 2 + 1e-6)
    assert relative_error(estimate("si", model_folder(family), device), expected) < 0.01


def test_online_fisher_follows_the_fisher_until_its_first_refresh(tiny_run, tmp_path, device):
    penalties = {}
    for name in ("fisher", "online"):
        aewc.plant(
            out=tmp_path / name, **tiny_run("bert", steps=15, importance=name, device=device)
        )
        penalties[name] = StoredRun(tmp_path / name).log()["loss_ewc"]
    assert penalties["online"][:3] == pytest.approx(penalties["fisher"][:3], rel=1e-4)
    assert penalties["online"][3] != pytest.approx(penalties["fisher"][3], rel=1e-3)


def test_a_refresh_mixes_in_a_quarter(monkeypatch):
    monkeypatch.setattr(online, "fisher", lambda student, share, *_: {"w": torch.tensor(share)})
    old = {"w": torch.tensor([4.0, 0.0])}
    new = ESTIMATORS["online"].refresh(old, 1, None, [0, 8.0, 0, 0, 0, 16, 0, 0], "pooled", 0)
    assert new["w"].tolist() == [5, 4]
    assert old["w"].tolist() == [4, 0]
