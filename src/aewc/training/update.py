"""Parameters as flat tensors, and the EWC penalty and AdamW as one pass over them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from aewc.training.importance.kronecker import penalty_gradient

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class FlatState(NamedTuple):
    """Tensors of one shape, [lines, line size]."""

    anchor: Tensor  # θ*
    # θ − θ*. Float32 holds this to its last digit, where it would round a small step off θ.
    shift: Tensor
    importance: Tensor
    first_moment: Tensor
    second_moment: Tensor
    gradient: Tensor  # this and the next are in the precision of the forward pass
    weights: Tensor


def adam_scalars(step: Tensor, lr: Tensor, weight_decay: Tensor, penalty_weight: Tensor) -> Tensor:
    # Through expm1, since 1 − 0.999ᵗ loses most of its digits in float32.
    first, second = (-torch.expm1(step * math.log(beta)) for beta in (BETA1, BETA2))
    root = second.sqrt()
    return torch.stack([penalty_weight, lr * root / first, EPSILON * root, -lr * weight_decay])


def update(
    state: FlatState, scalars: Tensor, of_factors: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """One step, in place. Returns, by line, Σ F·(θ − θ*)², ‖F·(θ − θ*)‖ and ‖gradient‖.

    `of_factors` is F·(θ − θ*) of the weights whose F is no diagonal, and zero elsewhere.
    """
    anchor, shift, importance, first_moment, second_moment, gradient, weights = state
    penalty_weight, step_size, epsilon, decay = scalars
    gradient = gradient.float()
    total = penalty_gradient(importance, shift)
    if of_factors is not None:
        total += of_factors
    sums = vecdot(total, shift), vector_norm(total, dim=1), vector_norm(gradient, dim=1)
    total.mul_(penalty_weight).add_(gradient)
    first_moment.lerp_(total, 1 - BETA1)
    second_moment.lerp_(total.square_(), 1 - BETA2)
    # One buffer serves every temporary, so that it stays in a CPU's cache.
    step = torch.div(first_moment, torch.sqrt(second_moment, out=total).add_(epsilon), out=total)
    shift.addcmul_(shift, decay).addcmul_(anchor, decay).addcmul_(step, -step_size)
    weights.copy_(torch.add(anchor, shift, out=total))
    return sums


_LINE_SIZE = 1024
# Matrix kernels want aligned operands.
_ALIGNMENT = 64


class FlatGroup:
    """Some parameters and their optimiser's state, each as one flat tensor."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], precision: torch.dtype, device: torch.device
    ) -> None:
        self._shapes = dict(shapes)
        self._offsets = {}
        size = 0
        for name, shape in shapes.items():
            self._offsets[name] = size
            size += math.ceil(math.prod(shape) / _ALIGNMENT) * _ALIGNMENT
        dtypes = [torch.float32] * 5 + [precision] * 2
        lines = math.ceil(size / _LINE_SIZE)
        self.state = FlatState(
            *(torch.zeros(lines, _LINE_SIZE, dtype=dtype, device=device) for dtype in dtypes)
        )

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        return {
            name: flat.view(-1).narrow(0, self._offsets[name], math.prod(shape)).view(shape)
            for name, shape in self._shapes.items()
        }

    def pieces(self, lines: int) -> list[FlatState]:
        split = (tensor.split(lines) for tensor in self.state)
        return [FlatState(*piece) for piece in zip(*split, strict=True)]
