"""Several prompts to a row, so that no arithmetic is spent on padding."""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# The name of the attention kernel that takes `Rows.key_ranges` in the place of a mask.
RANGE_ATTENTION = "aewc_ranges"


class Pass(NamedTuple):
    """The prompts of one forward pass, and each one's first slot in its flattened rows."""

    members: np.ndarray
    starts: np.ndarray
    row_count: int
    width: int


def slots_in(passes: list[Pass]) -> int:
    return sum(each.row_count * each.width for each in passes)


def unpacked(members: np.ndarray, width: int) -> Pass:
    return Pass(members, np.arange(len(members)) * width, len(members), width)


def by_length(spans: np.ndarray, max_rows: Callable[[int], int]) -> list[Pass]:
    """One prompt to a row, longest first. Each pass is as wide as its first prompt."""
    passes = []
    waiting = np.argsort(-spans, kind="stable")
    while len(waiting):
        width = int(spans[waiting[0]])
        members, waiting = np.split(waiting, [max_rows(width)])
        passes.append(unpacked(members, width))
    return passes


def pack(spans: np.ndarray, width: int, max_rows: int) -> list[Pass]:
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
    pass_count = -(-row_count // max_rows)
    edges = [row_count * number // pass_count for number in range(pass_count + 1)]
    cuts = np.searchsorted(starts, [edge * width for edge in edges])
    return [
        Pass(order[a:b], starts[a:b] - first * width, last - first, width)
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

    def key_ranges(self, causal: bool, hide_padding: bool) -> Tensor:
        """[rows, 1, width, 2]: the first column that each slot reads, and the one past its last."""
        width = self.ids.shape[1]
        column = torch.arange(width, device=self.ids.device).expand_as(self.ids)
        first, end = column - self.positions, column + 1
        if not causal:
            span = self.lengths[self.owner] if hide_padding else width
            end = end.where(self.owner < 0, first + span)
        return torch.stack([first, end], dim=-1).int()[:, None]


def additive_mask(key_ranges: Tensor, dtype: torch.dtype) -> Tensor:
    """Additive, since a 0/1 or boolean mask is misread by some attention kernels."""
    key = torch.arange(key_ranges.shape[2], device=key_ranges.device)
    return _additive((key < key_ranges[..., :1]) | (key >= key_ranges[..., 1:]), dtype)


def tree_mask(last_reader: Tensor, dtype: torch.dtype) -> Tensor:
    """As `additive_mask`, for the rows of a `PrefixTree`."""
    key = torch.arange(last_reader.shape[1], device=last_reader.device)
    return _additive((key[:, None] < key) | (key[:, None] > last_reader[:, None, None]), dtype)


def _additive(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)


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
