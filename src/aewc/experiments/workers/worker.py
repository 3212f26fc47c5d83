"""A worker walks the whole list of jobs and does those that nobody has done or is doing.

The only coordination is a lock on each job's folder, which the system frees if its holder dies.
So any number of workers, from any number of commands, can share one output folder.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from aewc.core.errors import InputError, explain
from aewc.core.progress import progress_bar
from aewc.planting.workspace import Workspace
from aewc.store.drafts import settle_abandoned_drafts


class Job(Protocol):
    """A unit of work with its own folder. Must be picklable, to reach another process."""

    @property
    def folder(self) -> Path: ...

    @property
    def steps(self) -> int:
        """Training steps; their sum decides whether compiling pays."""

    def is_finished(self) -> bool: ...

    def run(self, workspace: Workspace, device: str) -> float:
        """Do what is missing. Returns the seconds that went into training and measuring."""


@dataclass(frozen=True)
class Outcome:
    """How an attempt at a job ended."""

    folder: Path
    busy_seconds: float = 0
    error: str | None = None
    is_bad_input: bool = False


@contextmanager
def lock_folder(folder: Path, *, wait: bool = True) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock", blocking=wait):
        settle_abandoned_drafts(folder)
        yield


def work(jobs: Sequence[Job], device: str, workspace: Workspace | None = None) -> list[Outcome]:
    """The outcomes of the jobs that this worker took."""
    workspace = workspace or Workspace(sum(job.steps for job in jobs))
    outcomes = []
    # Jobs that others hold go to the back, to be waited for, and done if their holder has died.
    queue = [(job, False) for job in jobs]
    with progress_bar("Runs", len(jobs)) as advance:
        for job, wait in queue:
            try:
                if not job.is_finished():
                    with lock_folder(job.folder, wait=wait):
                        if not job.is_finished():
                            outcomes.append(_attempt(job, workspace, device))
            except Timeout:
                queue.append((job, True))
            else:
                advance(1)
    return outcomes


def _attempt(job: Job, workspace: Workspace, device: str) -> Outcome:
    try:
        return Outcome(job.folder, job.run(workspace, device))
    except Exception as error:
        # submitit raises this from its signal handler when Slurm's time limit is near.
        if type(error).__name__ == "UncompletedJobError":
            raise
        return Outcome(job.folder, error=explain(error), is_bad_input=isinstance(error, InputError))
