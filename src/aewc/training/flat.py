"""Many parameters as views of one flat tensor."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from aewc.training.update import FlatState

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
