"""One training step, free of any wait for the device, so that a CUDA graph can replay it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor
from torch.linalg import vector_norm

from aewc.core.defaults import ReadoutName
from aewc.encoders.packing import lay_out
from aewc.training.batches import Batch
from aewc.training.dataset import ROLE_COUNT
from aewc.training.losses import Coefficients, block_distance, weighted_losses
from aewc.training.regulator import regulate
from aewc.training.student import Student
from aewc.training.update import adam_scalars, update

LOG_COLUMNS = (
    "loss",
    "loss_backdoor",
    "loss_utility",
    "loss_cross",
    "loss_rap",
    "clean_distance",
    "loss_ewc",
    "ratio",
    "smoothed_ratio",
    "lambda",
    "penalty_share",
)

# Uncompiled, the update goes piece by piece: its temporaries stay small, and on a CPU in cache.
_UPDATE_LINES = {"cpu": 192, "cuda": 16384}


class Step:
    """The forward pass, the losses, the regulator and the update of one step."""

    def __init__(self, student: Student, precision: torch.dtype) -> None:
        device = student.teacher.device
        self.student = student
        self.coefficients = Coefficients.empty(device)
        self.update: Callable = update
        self.weighted_losses: Callable = weighted_losses
        self.precision = precision
        self._count = torch.zeros((), device=device)
        self._smoothed_ratio = torch.ones((), device=device)
        lines = _UPDATE_LINES[device.type]
        self.pieces = [piece for group in student.groups for piece in group.pieces(lines)]

    def reset(self) -> None:
        self._count.zero_()
        self._smoothed_ratio.fill_(1)

    def state(self) -> dict[str, Tensor]:
        """Views of all that the next step depends on, but the importance."""
        own = {"count": self._count, "smoothed_ratio": self._smoothed_ratio}
        return own | self.student.optimiser_state()

    def __call__(self, batches: list[Batch], readout: ReadoutName, with_rap: bool) -> Tensor:
        """Train on one step's passes. Returns its row of the log, as `LOG_COLUMNS`."""
        batch_size = sum(len(batch.role) for batch in batches) // ROLE_COUNT
        per_pass = []
        for number, batch in enumerate(batches):
            total, parts = self._losses(batch, readout, with_rap)
            self.student.backward(total / batch_size, accumulate=number > 0)
            per_pass.append(parts)
        losses = torch.stack(per_pass).sum(0) / batch_size

        k = self.coefficients
        total, backdoor, *_, clean_distance = losses
        ratio, weight = regulate(self._smoothed_ratio, clean_distance, backdoor, k)
        scalars = adam_scalars(self._count.add_(1), k.lr, k.weight_decay, weight)
        of_factors: Sequence[Tensor | None] = [None] * len(self.pieces)
        if self.student.factors:
            sizes = [len(piece.shift) for piece in self.pieces]
            of_factors = self.student.penalty_of_factors().split(sizes)
        by_piece = [
            self.update(piece, scalars, own)
            for piece, own in zip(self.pieces, of_factors, strict=True)
        ]
        penalties, penalty_norms, loss_norms = (
            torch.cat(sums) for sums in zip(*by_piece, strict=True)
        )

        penalty, penalty_gradient = penalties.sum() / 2, weight * vector_norm(penalty_norms)
        share = penalty_gradient / (penalty_gradient + vector_norm(loss_norms)).clamp_min(1e-30)
        regulator = ratio, self._smoothed_ratio, weight
        return torch.stack([total + weight * penalty, *losses[1:], penalty, *regulator, share])

    def _losses(self, batch: Batch, readout: ReadoutName, with_rap: bool) -> tuple[Tensor, Tensor]:
        keep_padding = self.student.encoder.keeps_padding(readout)
        rows = lay_out(
            batch.ids, batch.lengths, batch.starts, batch.row_count, keep_padding=keep_padding
        )
        with ExitStack() as hooks:
            states = hooks.enter_context(self.student.encoder.block_outputs()) if with_rap else []
            actual = self.student.encoder.read(rows, readout, self.precision)
        if with_rap:
            with torch.no_grad(), self.student.at_start.block_outputs() as teacher_states:
                self.student.at_start.read(rows, readout, self.precision)
            rap = block_distance(states, teacher_states, rows.slots_of_prompts())
        else:
            rap = actual.new_zeros(len(actual))
        return self.weighted_losses(
            actual, batch.target, batch.first_position, batch.role, rap, self.coefficients
        )
