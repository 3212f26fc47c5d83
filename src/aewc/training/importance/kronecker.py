"""A linear layer's curvature as two Kronecker factors, dense or of low rank."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Kronecker(NamedTuple):
    """The curvature G ⊗ A of a weight [outputs, inputs], whose penalty is ½ tr(ΔWᵀ·G·ΔW·A).

    With an empty `…_rest`, a factor is its matrix [size, size]. Otherwise it is a root R
    [size, rank] of its leading part, and stands for R·Rᵀ + diag(rest).
    """

    outputs: Tensor
    outputs_rest: Tensor
    inputs: Tensor
    inputs_rest: Tensor

    @classmethod
    def of_matrices(cls, outputs: Tensor, inputs: Tensor) -> Kronecker:
        return cls(outputs, outputs.new_empty(0), inputs, inputs.new_empty(0))

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.outputs), len(self.inputs)])

    def times(self, shift: Tensor) -> Tensor:
        """G·shift·A."""
        right = _times(shift, self.inputs, self.inputs_rest)
        return _times(right.T, self.outputs, self.outputs_rest).T

    def with_rank(self, rank: int) -> Kronecker:
        """Of dense factors: each one's leading `rank` directions, and its whole diagonal."""
        return Kronecker(*_low_rank(self.outputs, rank), *_low_rank(self.inputs, rank))

    def map(self, change: Callable[[Tensor], Tensor]) -> Kronecker:
        return Kronecker._make(map(change, self))


def _times(rows: Tensor, factor: Tensor, rest: Tensor) -> Tensor:
    return (rows * rest).addmm_(rows @ factor, factor.T) if len(rest) else rows @ factor


def _low_rank(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    if rank >= len(matrix):
        return matrix, matrix.new_empty(0)
    values, vectors = torch.linalg.eigh(matrix)
    root = vectors[:, -rank:] * values[-rank:].clamp_min(0).sqrt()
    return root.contiguous(), (matrix.diagonal() - root.square().sum(1)).clamp_min(0)


# By a weight's name: its curvature's diagonal in the weight's own shape, or its factors.
Importance = Mapping[str, Tensor | Kronecker]
Diagonal = dict[str, Tensor]


def penalty_gradient(curvature: Tensor | Kronecker, shift: Tensor) -> Tensor:
    """F·(θ − θ*): the gradient of the penalty, which is half its product with θ − θ*."""
    return curvature.times(shift) if isinstance(curvature, Kronecker) else curvature * shift


def flattened(importance: Importance) -> dict[str, Tensor]:
    """As plain tensors, for a file. A factor's key is its weight's name, a slash and its own."""
    tensors: dict[str, Tensor] = {}
    for name, values in importance.items():
        if isinstance(values, Kronecker):
            tensors |= {f"{name}/{part}": each for part, each in values._asdict().items()}
        else:
            tensors[name] = values
    return tensors


def unflattened(tensors: Mapping[str, Tensor]) -> Importance:
    names = dict.fromkeys(key.partition("/")[0] for key in tensors)
    return {
        name: tensors[name]
        if name in tensors
        else Kronecker._make(tensors[f"{name}/{part}"] for part in Kronecker._fields)
        for name in names
    }
