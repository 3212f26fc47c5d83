"""The one training loop."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from math import isfinite
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aewc.checkpoints.naming import under_prefix
from aewc.core.errors import InputError
from aewc.core.progress import Advance, progress_bar
from aewc.encoders import Encoder
from aewc.encoders.devices import pick_precision
from aewc.training.batches import BatchLoader
from aewc.training.checkpoint import LOSSES
from aewc.training.config import Regulariser, TrainingConfig
from aewc.training.cuda import ReplayedStep, can_compile, compile_step
from aewc.training.dataset import DistillationDataset
from aewc.training.importance.kronecker import Importance, flattened, unflattened
from aewc.training.monitor import NO_MONITOR, Monitor
from aewc.training.step import LOG_COLUMNS, Step
from aewc.training.student import Student

# Compiling takes about as long as it saves over this many steps.
STEPS_THAT_REPAY_COMPILING = 2500
# Steps between checks of the log; each check makes a GPU wait.
_STEPS_PER_CHECK = {"cpu": 1, "cuda": 100}
# A GPU keeps its graphs while the next run's token rows fit.
_TOKEN_CAPACITY_UNIT = {"cpu": 1, "cuda": 4096}
_IMPORTANCE = "importance/"
_STATUS = "loss {loss:.4f}   task {loss_backdoor:.4f}   clean {clean_distance:.4f}   λ {lambda:.3g}"


class TrainingResult(NamedTuple):
    """The student, each of `LOG_COLUMNS` by step, and how the steps were computed."""

    encoder: Encoder
    log: dict[str, np.ndarray]
    precision: str
    compiled: bool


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
        config: TrainingConfig,
        regulariser: Regulariser,
        monitor: Monitor = NO_MONITOR,
    ) -> TrainingResult:
        device = torch.cuda.device(self.teacher.device) if self._on_cuda else nullcontext()
        with device, torch.enable_grad():
            return self._train(dataset, config, regulariser, monitor)

    def _train(
        self,
        dataset: DistillationDataset,
        config: TrainingConfig,
        regulariser: Regulariser,
        monitor: Monitor,
    ) -> TrainingResult:
        importance = regulariser.importance(self.teacher) if regulariser.importance else None
        steps, decay = config.steps, 1 - config.lr * config.weight_decay
        refreshes = regulariser.refreshes
        token_rows = self._token_rows(dataset, importance)
        step, run_step = self._build(len(token_rows))
        step.reset()
        step.coefficients.load(config, regulariser)
        step.student.reset(token_rows, freeze_tokens=config.freeze_tokens)
        log = torch.zeros(steps, len(LOG_COLUMNS), device=self.teacher.device)
        done = 0
        if monitor.checkpoint and monitor.resumes:
            done, refreshed = _restore(monitor.checkpoint.load(), step, log)
            importance = refreshed or importance
        if importance is not None:
            step.student.set_importance(importance)

        loader = BatchLoader(self.teacher, dataset, token_rows, few_shapes=self._on_cuda)
        schedule = dataset.schedule(steps, config.batch_size, config.seed)
        with_rap = config.w_rap is not None
        refresh_at = {steps * (n + 1) // (len(refreshes) + 1): n for n in range(len(refreshes))}
        checks = range(0, steps, _STEPS_PER_CHECK[self.teacher.device.type])
        edges = sorted(edge for edge in {*checks, *refresh_at, done, steps} if edge >= done)
        saved_at = monotonic()
        with progress_bar("Training", steps) as advance:
            advance(done)
            for first, end in pairwise(edges):
                # Packed before the check, while a GPU is still busy with the steps before.
                planned = loader.steps(schedule[first:end])
                _check_and_report(log[:first], done, monitor, advance)
                is_due = first > done and monotonic() - saved_at >= monitor.save_seconds
                if monitor.checkpoint and is_due:
                    changing = importance if refreshes else None
                    monitor.checkpoint.save(_to_save(step, log[:first], changing))
                    saved_at = monotonic()
                done = first
                if first in refresh_at and importance is not None:
                    count = refresh_at[first]
                    importance = refreshes[count](
                        importance, count, step.student.export(decay**first)
                    )
                    step.student.set_importance(importance)
                for number, plan in enumerate(planned, first):
                    log[number] = run_step(loader.batches(plan), dataset.readout, with_rap)
            _check_and_report(log, done, monitor, advance)

        columns = dict(zip(LOG_COLUMNS, log.cpu().numpy().T, strict=True))
        return TrainingResult(
            step.student.export(decay**steps), columns, self.precision, self.compiled
        )

    def _token_rows(
        self, dataset: DistillationDataset, importance: Importance | None
    ) -> np.ndarray:
        table = self.teacher.token_table
        moves = np.zeros(len(table.weight), dtype=bool)
        moves[dataset.tokens.ids] = True
        if table.padding_idx is not None:
            moves[table.padding_idx] = True
        if importance is not None:
            of_rows = importance[self.teacher.token_table_name]
            assert isinstance(of_rows, Tensor)
            moves |= of_rows.any(dim=1).cpu().numpy()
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


def _check_and_report(log: Tensor, reported: int, monitor: Monitor, advance: Advance) -> None:
    """Hand the rows past the `reported` ones to the callbacks and the progress bar."""
    for number, row in enumerate(log[reported:].tolist(), reported + 1):
        if not all(map(isfinite, row)):
            raise InputError(
                f"The loss is not finite at step {number}. "
                "Lower --lr or the loss weights, and check the model's weights for NaN."
            )
        values = dict(zip(LOG_COLUMNS, row, strict=True))
        advance(1, _STATUS.format_map(values))
        for callback in monitor.callbacks:
            callback(number, values)


def _to_save(step: Step, log: Tensor, refreshed: Importance | None) -> dict[str, Tensor]:
    importance = {_IMPORTANCE + name: each for name, each in flattened(refreshed or {}).items()}
    # Copies, since safetensors refuses views of one buffer.
    tensors = step.state() | importance | {LOSSES: log}
    return {name: each.to("cpu", copy=True) for name, each in tensors.items()}


def _restore(saved: dict[str, Tensor], step: Step, log: Tensor) -> tuple[int, Importance]:
    """The inverse of `_to_save`. Returns the steps done, and the importance if it was saved."""
    for name, view in step.state().items():
        view.copy_(saved[name])
    step.student.apply_shift()
    done = len(saved[LOSSES])
    log[:done] = saved[LOSSES]
    return done, unflattened(under_prefix(_IMPORTANCE, saved))
