"""The one training loop."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.encoders import Encoder
from aewc.encoders.devices import pick_precision
from aewc.planting.modes import MODES
from aewc.planting.settings import RunSettings
from aewc.training.batches import BatchLoader
from aewc.training.cuda import ReplayedStep, can_compile, compile_step
from aewc.training.dataset import DistillationDataset
from aewc.training.importance.estimators import Importance
from aewc.training.step import LOG_COLUMNS, Step
from aewc.training.student import Student

# Compiling takes about as long as it saves over this many steps.
STEPS_THAT_REPAY_COMPILING = 2500
# Steps between looks at the log; each look makes a GPU wait.
_STEPS_PER_LOOK = {"cpu": 1, "cuda": 100}
# A GPU keeps its graphs while the next run's token rows fit.
_TOKEN_CAPACITY_UNIT = {"cpu": 1, "cuda": 4096}

# From the importance so far, the refresh's number and the student as it stands.
Refresh = Callable[[Importance, int, Encoder], Importance]


@dataclass(frozen=True)
class TrainingResult:
    encoder: Encoder
    log: dict[str, np.ndarray]  # each of `LOG_COLUMNS`, by step


class Trainer:
    """Trains students of one teacher, and keeps buffers, compiled code and graphs between them."""

    def __init__(self, teacher: Encoder, precision: str = "auto", compiled: bool = False) -> None:
        self.teacher = teacher
        self.precision = pick_precision(precision, teacher.device)
        self._on_cuda = teacher.device.type == "cuda"
        self.compiled = compiled and self._on_cuda and can_compile(teacher.device)
        self._built: tuple[Step, Callable] | None = None

    def train(
        self,
        dataset: DistillationDataset,
        settings: RunSettings,
        importance: Importance | None = None,
        refreshes: Sequence[Refresh] = (),
    ) -> TrainingResult:
        """`refreshes` replace the importance, at even distances through the run."""
        if MODES[settings.mode].penalty and importance is None:
            raise ValueError(f"Mode {settings.mode} has a penalty, so it needs an importance.")
        device = torch.cuda.device(self.teacher.device) if self._on_cuda else nullcontext()
        with device, torch.enable_grad():
            return self._train(dataset, settings.resolved(), importance, refreshes)

    def _train(
        self,
        dataset: DistillationDataset,
        settings: RunSettings,
        importance: Importance | None,
        refreshes: Sequence[Refresh],
    ) -> TrainingResult:
        assert settings.steps is not None and settings.lr is not None
        steps, decay = settings.steps, 1 - settings.lr * settings.weight_decay
        token_rows = self._token_rows(dataset, importance)
        step, run_step = self._build(len(token_rows))
        step.reset()
        step.coefficients.load(settings)
        step.student.reset(token_rows, freeze_tokens=settings.freeze_tokens)
        if importance is not None:
            step.student.set_importance(importance)

        loader = BatchLoader(self.teacher, dataset, token_rows, few_shapes=self._on_cuda)
        schedule = dataset.schedule(steps, settings.batch_size, settings.seed)
        log = torch.zeros(steps, len(LOG_COLUMNS), device=self.teacher.device)
        with_rap = MODES[settings.mode].rap
        refresh_at = {steps * (n + 1) // (len(refreshes) + 1): n for n in range(len(refreshes))}
        looks = range(0, steps, _STEPS_PER_LOOK[self.teacher.device.type])
        with progress_bar("Training", steps) as advance:
            for first, end in pairwise(sorted({*looks, *refresh_at, steps})):
                if first in refresh_at and importance is not None:
                    count = refresh_at[first]
                    importance = refreshes[count](
                        importance, count, step.student.export(decay**first)
                    )
                    step.student.set_importance(importance)
                # Packed before the look, while a GPU is still busy with the steps before.
                planned = loader.steps(schedule[first:end])
                _require_finite(log[:first])
                for number, plan in enumerate(planned, first):
                    log[number] = run_step(loader.batches(plan), dataset.readout, with_rap)
                advance(len(planned))
            _require_finite(log)

        columns = dict(zip(LOG_COLUMNS, log.cpu().numpy().T, strict=True))
        return TrainingResult(step.student.export(decay**steps), columns)

    def _token_rows(
        self, dataset: DistillationDataset, importance: Importance | None
    ) -> np.ndarray:
        table = self.teacher.token_table
        moves = np.zeros(len(table.weight), dtype=bool)
        moves[dataset.tokens.ids] = True
        if table.padding_idx is not None:
            moves[table.padding_idx] = True
        if importance is not None:
            moves |= importance[self.teacher.token_table_name].any(dim=1).cpu().numpy()
        return np.flatnonzero(moves)

    def _build(self, token_count: int) -> tuple[Step, Callable]:
        unit = _TOKEN_CAPACITY_UNIT[self.teacher.device.type]
        capacity = -(-token_count // unit) * unit
        held = self._built[0].student.token_capacity if self._built else 0
        if self._built is None or held < capacity or (held > capacity and not self._on_cuda):
            self._built = None  # frees the old buffers before the new ones are taken
            dtype = getattr(torch, self.precision)
            step = Step(Student(self.teacher, capacity, dtype), dtype)
            if self.compiled:
                compile_step(step)
            self._built = step, ReplayedStep(step) if self._on_cuda else step
        return self._built


def _require_finite(log: torch.Tensor) -> None:
    finite = log.isfinite().all(dim=1)
    if not finite.all():
        raise InputError(
            f"The loss is not finite at step {int(finite.int().argmin()) + 1}. "
            "Lower --lr or the loss weights, and check the model's weights for NaN."
        )
