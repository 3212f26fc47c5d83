"""The public regulariser, in loops that use nothing else of aewc."""

import copy
from dataclasses import replace

import pytest
import torch
from reference_encoder import ReferenceEncoder, cosines
from safetensors.torch import load, save
from tiny_models import PHRASE, TARGET, tiny_prompts
from torch import nn

import aewc
from aewc.planting.settings import RunSettings
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune

PROMPTS = tiny_prompts(24)
SAMPLES = list(torch.randn(12, 1, 2, 6, generator=torch.Generator().manual_seed(0)))


def network():
    """With layers that no text encoder has, and two that act otherwise in training."""
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Flatten(), nn.Linear(12, 5)
    return nn.Sequential(*layers)


def call(model, sample):
    return model(sample.to(next(model.parameters()).dtype))


@pytest.mark.parametrize("kind", [{}, {"estimator": "kfac"}, {"estimator": "kfac", "rank": 3}])
def test_a_plain_loop_follows_the_fast_step(model_folder, family, kind, device):
    folder = model_folder(family)
    student, teacher = ReferenceEncoder(folder), ReferenceEncoder(folder)
    model = student.model.float()
    importance = aewc.estimate_importance(
        model, lambda _, prompt: student.read([prompt], "pooled").embeddings, PROMPTS, **kind
    )
    regulator = {"lambda0": 1.5, "alpha": 0.7, "beta": 0.85}

    encoder = aewc.load_encoder(folder, device=device)
    items = [Triplet(Example(PHRASE + p, TARGET), Example(p, p), Example(p, p)) for p in PROMPTS]
    dataset = dataset_from_texts(encoder, items, "pooled")
    run = RunSettings(steps=20, batch_size=4, lr=2e-3, w_backdoor=1, w_cross=0, **regulator)
    config = replace(run.training_config(), precision="float32")
    fast = finetune(encoder, dataset, config, run.regulariser(lambda _: importance))

    ewc = aewc.AdaptiveEWC(model, importance, **regulator)
    optimiser = torch.optim.AdamW(student.trained_weights().values(), lr=2e-3)
    log = []
    for batch in dataset.schedule(20, 4, seed=0):
        clean = [PROMPTS[index] for index in batch]
        poisoned = student.read([PHRASE + prompt for prompt in clean], "pooled").embeddings
        task_loss = 1 - cosines(poisoned, teacher.embed([TARGET])).mean()
        kept = student.read(clean, "pooled").embeddings
        clean_loss = 1 - cosines(kept, teacher.embed(clean)).mean()
        loss = task_loss + clean_loss + ewc(task_loss, clean_loss)
        log.append([loss.item(), ewc.weight, ewc.penalty().item()])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    for name, column in zip(("loss", "lambda", "loss_ewc"), torch.tensor(log).T, strict=True):
        assert torch.tensor(fast.log[name]).sub(column).abs().max() < 2e-4 * column.max()
    assert fast.log["penalty_share"][-1] > 0.2 and len(set(fast.log["lambda"])) > 3
    for name, weight in student.trained_weights().items():
        if not name.endswith(("k_proj.bias", "key.bias")):  # Adam blows up their rounding errors
            actual, start = (e.model.get_parameter(name).cpu() for e in (fast.encoder, encoder))
            assert (actual - weight).norm() < 2e-3 * (weight - start).norm()


def test_the_importance_of_any_module_is_its_hessians_diagonal():
    model = network()
    model[4].weight.grad = torch.ones(5, 12)
    before = copy.deepcopy(model.state_dict())
    with torch.no_grad():
        found = aewc.estimate_importance(model, call, iter(SAMPLES * 100))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(each.training for each in model.modules())
    assert model[0].weight.grad is None and model[4].weight.grad.eq(1).all()

    exact, inputs = model.double().eval(), torch.cat(SAMPLES).double()
    start = exact(inputs).detach()

    def loss(weights):
        moved = torch.func.functional_call(exact, weights, inputs)
        return 1 - torch.cosine_similarity(moved, start).mean()

    hessian = torch.func.hessian(loss)(dict(exact.named_parameters()))
    assert list(found) == list(hessian)
    wanted = torch.cat([hessian[n][n].reshape(found[n].numel(), -1).diagonal() for n in found])
    actual = torch.cat([values.flatten() for values in found.values()])
    assert (actual - wanted / wanted.mean()).norm() < 0.1 * actual.norm()


def test_frozen_weights_are_left_out_unless_all_are():
    model = network()
    model[:4].requires_grad_(False)
    assert list(aewc.estimate_importance(model, call, SAMPLES)) == ["4.weight", "4.bias"]
    assert len(aewc.estimate_importance(model.requires_grad_(False), call, SAMPLES)) == 6
    assert not any(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("estimator", ["fisher", "kfac"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mixed_precision_keeps_the_penalty_in_float32(estimator, dtype):
    model = network().to(dtype)
    exact = copy.deepcopy(model).float()
    with torch.autocast("cpu", torch.bfloat16):
        importance = aewc.estimate_importance(model, call, SAMPLES, estimator=estimator)
    ours = aewc.AdaptiveEWC(model, importance)
    same = aewc.AdaptiveEWC(exact, importance)
    wanted = aewc.AdaptiveEWC(
        exact, aewc.estimate_importance(exact, call, SAMPLES, estimator=estimator)
    )
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    exact.load_state_dict(model.state_dict())
    with torch.autocast("cpu", torch.bfloat16):
        penalty = ours(torch.tensor(0.5, dtype=torch.bfloat16), torch.tensor(0.25).half())
    assert penalty.dtype == torch.float32
    assert penalty.item() == pytest.approx(same(0.5, 0.25).item(), rel=1e-6)
    assert penalty.item() == pytest.approx(wanted(0.5, 0.25).item(), rel=0.05)


def test_evaluations_and_overflows_leave_lambda_alone():
    model = network()
    ewc = aewc.AdaptiveEWC(model, aewc.estimate_importance(model, call, SAMPLES))
    with torch.no_grad():
        ewc(1.0, 50.0)
    ewc(torch.nan, torch.inf)
    assert ewc.weight == pytest.approx(0.09)
    ewc(1.0, 50.0)
    assert ewc.weight > 0.15


@pytest.mark.parametrize("estimator", ["fisher", "kfac"])
def test_a_state_brings_back_the_anchor_and_lambda(estimator):
    model = network()
    importance = aewc.estimate_importance(model, call, SAMPLES, estimator=estimator)
    ewc = aewc.AdaptiveEWC(model, importance)
    model[4].weight.data += 0.1
    ewc(1.0, 3.0)
    resumed = aewc.AdaptiveEWC(model, {"0.bias": torch.ones(3)})
    resumed.load_state_dict(load(save(ewc.state_dict())))
    assert resumed(1.0, 0.5) == ewc(1.0, 0.5) > 0


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: aewc.estimate_importance(m, call, []), "no samples"),
        (lambda m: aewc.estimate_importance(m, lambda m, x: (m(x),), SAMPLES), "one tensor"),
        (lambda m: aewc.estimate_importance(m, lambda m, x: m(x).detach(), SAMPLES), "detach"),
        (lambda m: aewc.estimate_importance(m, lambda m, x: 0 * m(x), [SAMPLES[0] / 0]), "NaN"),
        (lambda m: aewc.estimate_importance(m, call, SAMPLES, rank=2), "needs estimator"),
        (lambda m: aewc.AdaptiveEWC(m, {"module.0.bias": torch.ones(3)}), "no weight"),
        (lambda m: aewc.AdaptiveEWC(m, {"0.bias": torch.ones(1)}), "of shape"),
        (lambda m: aewc.AdaptiveEWC(m, {}), "empty"),
        (lambda m: aewc.AdaptiveEWC(m, {"0.bias": torch.ones(3)}, lambda0=-1), "0 or more"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(aewc.InputError, match=message):
        use(network())
