"""K-FAC: the Fisher with Kronecker factors for the linear layers (Martens and Grosse, 2015).

At each position a layer has an input x, and a gradient δ at its output. The factors are
A = Σ ‖δ‖²·x·xᵀ and G = Σ ‖x‖²·δ·δᵀ, scaled so that G ⊗ A has the trace of the layer's true
Fisher (after Gao et al., 2021). Weighted so, a position counts as much as it does in the weight's
gradient: padding not at all, and a huge state only if the output depends on it.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder, Tokens
from aewc.training.importance.fisher import fisher
from aewc.training.importance.kronecker import Diagonal, Importance, Kronecker

Sums = dict[str, tuple[Tensor, Tensor]]  # G and A, by the weight's name


def kfac(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Importance:
    with summing_factors(encoder.model, encoder.trainable()) as sums:
        diagonal = fisher(encoder, tokens, readout, seed)
    return with_factors(diagonal, sums)


@contextmanager
def summing_factors(model: nn.Module, names: Collection[str]) -> Iterator[Sums]:
    """Yields the sums, which grow with each backward pass through the layers of these weights."""
    sums: Sums = {}

    def add(name: str, x: Tensor, grad: Tensor) -> None:
        x, grad = (each.reshape(-1, each.shape[-1]).float() for each in (x, grad))
        x, grad = x * grad.norm(dim=1, keepdim=True), grad * x.norm(dim=1, keepdim=True)
        if name not in sums:
            sums[name] = x.new_zeros(2 * grad.shape[1:]), x.new_zeros(2 * x.shape[1:])
        for total, rows in zip(sums[name], (grad, x), strict=True):
            total.addmm_(rows.T, rows)

    def watch(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if torch.is_grad_enabled() and inputs:
            output.requires_grad_().register_hook(partial(add, name, inputs[0].detach()))

    # A weight that another layer shares has gradients that these factors would miss.
    uses = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    with ExitStack() as hooks:
        for path, layer in model.named_modules():
            name = f"{path}.weight".lstrip(".")
            if isinstance(layer, nn.Linear) and name in names and uses.count(id(layer.weight)) == 1:
                hooks.enter_context(layer.register_forward_hook(partial(watch, name)))
        yield sums


def with_factors(diagonal: Diagonal, sums: Sums) -> Importance:
    """`diagonal`, with factors of the same trace in the place of each weight that has sums."""
    factors = {
        name: Kronecker.of_matrices(
            outputs * (diagonal[name].sum() / outputs.trace()), inputs / inputs.trace()
        )
        for name, (outputs, inputs) in sums.items()
        if inputs.trace() > 0
    }
    return {**diagonal, **factors}
