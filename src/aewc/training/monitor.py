"""What watches a training as it goes: callbacks, TensorBoard, and checkpoints to resume from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

lazy from torch.utils.tensorboard import SummaryWriter

from aewc.core.errors import missing_extra
from aewc.training.checkpoint import TrainingCheckpoint

# Takes a step's number, from 1, and its row of the log.
StepCallback = Callable[[int, dict[str, float]], object]


@dataclass(frozen=True, kw_only=True)
class Monitor:
    """A training's callbacks and its checkpoint. The default has neither."""

    callbacks: Sequence[StepCallback] = ()
    checkpoint: TrainingCheckpoint | None = None
    save_seconds: float = 0  # between two checkpoints
    resumes: bool = False  # whether the checkpoint holds this training already


NO_MONITOR = Monitor()


@contextmanager
def tensorboard_callback(folder: str | Path) -> Iterator[StepCallback]:
    """Yields a callback that writes each step's values to TensorBoard's files in `folder`."""
    if not find_spec("tensorboard"):
        raise missing_extra("tensorboard", "--tensorboard")

    writer = None

    def write(step: int, values: dict[str, float]) -> None:
        nonlocal writer
        # Purging hides what an interrupted run wrote after its last checkpoint.
        writer = writer or stack.enter_context(SummaryWriter(folder, purge_step=step))
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    with ExitStack() as stack:
        yield write
