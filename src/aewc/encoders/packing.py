"""Several prompts to a row, so that no arithmetic is spent on padding."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Pass(NamedTuple):
    """The prompts of one forward pass, and each one's first slot in its flattened rows."""

    members: np.ndarray
    starts: np.ndarray
    row_count: int


def pack(spans: np.ndarray, width: int, most_rows: int) -> list[Pass]:
    """Best-fit-decreasing packing, cut into the fewest passes of about equal size."""
    sizes = spans.tolist()
    starts = np.empty(len(sizes), dtype=np.int64)
    gaps: list[tuple[int, int]] = []
    row_count = 0
    for index in np.argsort(-spans, kind="stable").tolist():
        size = sizes[index]
        tightest = bisect_left(gaps, (size, 0))
        if tightest < len(gaps):
            free, row = gaps.pop(tightest)
        else:
            free, row = width, row_count
            row_count += 1
        starts[index] = (row + 1) * width - free
        if free > size:
            insort(gaps, (free - size, row))

    order = np.argsort(starts)
    starts = starts[order]
    pass_count = -(-row_count // most_rows)
    edges = [row_count * number // pass_count for number in range(pass_count + 1)]
    cuts = np.searchsorted(starts, [edge * width for edge in edges])
    return [
        Pass(order[a:b], starts[a:b] - first * width, last - first)
        for a, b, first, last in zip(cuts, cuts[1:], edges, edges[1:], strict=False)
    ]


@dataclass(frozen=True)
class Rows:
    """Packed prompts. All are [rows, width], but `lengths`, which is [prompts]."""

    ids: Tensor
    positions: Tensor
    owner: Tensor  # the prompt in each slot; -1 in filler
    is_text: Tensor  # false in filler and in padding
    lengths: Tensor

    def slots_of_prompts(self) -> Tensor:
        """[prompts, slots]: true where a slot holds that prompt."""
        prompts = torch.arange(len(self.lengths), device=self.owner.device)
        return self.owner.view(1, -1) == prompts[:, None]

    def attention_mask(self, causal: bool, dtype: torch.dtype) -> Tensor:
        """Additive, since a 0/1 or boolean mask is misread by some attention kernels."""
        readable = self.is_text | (self.owner < 0)
        allowed = (self.owner[:, :, None] == self.owner[:, None, :]) & readable[:, None, :]
        if causal:
            allowed = allowed.tril()
        mask = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
        return mask.masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]


def lay_out(
    ids: Tensor, lengths: Tensor, starts: Tensor, row_count: int, *, keep_padding: bool
) -> Rows:
    """Place prompts at `starts`, which ascend. No shape depends on a value, so graphs replay it."""
    width = ids.shape[1]
    slots = torch.arange(row_count * width, device=ids.device).view(row_count, width)
    owner = torch.searchsorted(starts, slots, right=True) - 1
    positions = slots - starts[owner]
    is_text = positions < lengths[owner]
    is_used = positions < width if keep_padding else is_text
    positions = positions * is_used
    return Rows(ids[owner, positions], positions, owner.where(is_used, -1), is_text, lengths)
