"""Texts as a tree of their prefixes, so that a causal encoder computes each prefix once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class PrefixTree(NamedTuple):
    """The rows of one forward pass. A slot is followed at once by those that continue its text."""

    members: np.ndarray  # the texts that it holds
    slots: np.ndarray  # [members, positions]: where each token is, in the flattened rows
    ids: np.ndarray  # this and the next two are [rows, width]
    positions: np.ndarray
    last_reader: np.ndarray  # the last column that attends to a slot


def prefix_trees(
    ids: np.ndarray, ends: np.ndarray, width: int, max_rows: int
) -> Iterator[PrefixTree]:
    """The first `ends` tokens of each text. A row repeats the prefix that it starts with."""
    order = np.lexsort(ids[:, : ends.max()].T[::-1])
    ids, ends = ids[order, : ends.max()], ends[order]
    is_shared = np.arange(ids.shape[1]) < np.minimum(ends[1:], ends[:-1])[:, None]
    shared = [0, *(is_shared & (ids[1:] == ids[:-1])).cumprod(axis=1).sum(axis=1).tolist()]

    slots, rows = np.zeros_like(ids), np.zeros_like(ends)
    row = used = 0
    for text, (end, common) in enumerate(zip(ends.tolist(), shared, strict=True)):
        if used + end - common > width:
            row, used, common = row + 1, 0, 0
        slots[text, :common] = slots[text - 1, :common]
        slots[text, common:end] = row * width + used + np.arange(end - common)
        rows[text], used = row, used + end - common

    pass_count = -(-(row + 1) // max_rows)
    for own in np.array_split(np.arange(row + 1), pass_count):
        texts = slice(*np.searchsorted(rows, [own[0], own[-1] + 1]))
        local = (slots[texts, : ends[texts].max()] - own[0] * width).clip(0)
        yield _filled(order[texts], local, ids[texts], ends[texts], (len(own), width))


def _filled(
    members: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    ends: np.ndarray,
    shape: tuple[int, int],
) -> PrefixTree:
    text, position = (np.arange(slots.shape[1]) < ends[:, None]).nonzero()
    used = slots[text, position]
    row_ids, positions = np.zeros((2, *shape), np.int64)
    row_ids.flat[used], positions.flat[used] = ids[text, position], position
    last_reader = np.tile(np.arange(shape[1]), shape[0])  # filler attends to itself
    np.maximum.at(last_reader, used, slots[text, ends[text] - 1] % shape[1])
    # A single row need not be full.
    kept = np.s_[:, : int(used.max()) + 1]
    return PrefixTree(
        members, slots, row_ids[kept], positions[kept], last_reader.reshape(shape)[kept]
    )
