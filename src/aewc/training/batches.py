"""From a schedule of triplets to packed batches on the device."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from aewc.encoders import Encoder
from aewc.training.dataset import ROLE_COUNT, DistillationDataset


class Batch(NamedTuple):
    """One forward pass. Every tensor has an entry for each prompt."""

    ids: Tensor
    lengths: Tensor
    first_position: Tensor
    target: Tensor
    role: Tensor  # the prompt's place in its `Triplet`
    starts: Tensor
    row_count: int


class BatchLoader:
    """Packs a dataset's triplets into forward passes, with token ids as the student's rows."""

    def __init__(
        self,
        encoder: Encoder,
        dataset: DistillationDataset,
        token_rows: np.ndarray,
        *,
        few_shapes: bool,
    ) -> None:
        self._encoder = encoder
        self._dataset = dataset
        self._few_shapes = few_shapes and not encoder.keeps_padding(dataset.readout)
        self._is_first = True
        self._ids = encoder.on_device(np.searchsorted(token_rows, dataset.tokens.ids))

    def steps(self, schedule: np.ndarray) -> list[PlannedStep]:
        """Pack several steps, and send all their indices to the device in one copy."""
        dataset = self._dataset
        columns, passes_of_steps = [], []
        for examples in dataset.triplets[schedule].reshape(len(schedule), -1):
            lengths = dataset.tokens.lengths[examples]
            passes = self._encoder.plan(lengths, dataset.readout, full_width=self._few_shapes)
            columns += [(examples[p.members], p.members % ROLE_COUNT, p.starts) for p in passes]
            passes_of_steps.append(passes)
        example, role, starts = (np.concatenate(column) for column in zip(*columns, strict=True))
        per_example = (dataset.tokens.lengths, dataset.first_position, dataset.target_row)
        table = np.stack([example, role, starts, *(values[example] for values in per_example)])
        sizes = [len(members) for members, _, _ in columns]
        parts = iter(self._encoder.on_device(table).split(sizes, dim=1))
        planned = [
            [(next(parts), p.row_count, p.width) for p in passes] for passes in passes_of_steps
        ]
        if self._few_shapes and self._is_first and all(len(step) == 1 for step in planned):
            # With the largest graph captured first, the others fit into its memory.
            [(first_table, _, width)] = planned[0]
            planned[0] = [(first_table, max(step[0][1] for step in planned), width)]
        self._is_first = False
        return planned

    def batches(self, step: PlannedStep) -> list[Batch]:
        batches = []
        for (example, role, starts, lengths, first_position, target_row), row_count, width in step:
            ids = self._ids[:, :width].index_select(0, example)
            target = self._dataset.targets_at(target_row)
            rows = _round_up(row_count) if self._few_shapes else row_count
            batches.append(Batch(ids, lengths, first_position, target, role, starts, rows))
        return batches


PlannedStep = list[tuple[Tensor, int, int]]  # each pass's prompts, row count and width


def _round_up(row_count: int) -> int:
    """Each row count needs a graph of its own; a few rows of filler keep them few."""
    unit = max(2, 1 << max(0, row_count.bit_length() - 5))
    return -(-row_count // unit) * unit
