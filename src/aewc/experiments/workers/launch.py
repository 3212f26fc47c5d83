"""Starting workers: in this process, one for each local GPU, or on Slurm."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from time import sleep
from typing import Any

import torch

from aewc.core.errors import explain
from aewc.core.progress import hide_progress, progress_bar
from aewc.experiments.workers.settings import WorkerSettings
from aewc.experiments.workers.slurm import submit_workers
from aewc.experiments.workers.worker import Job, Outcome, work
from aewc.planting.workspace import Workspace


def _local_devices(settings: WorkerSettings, device: str) -> list[str]:
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    devices = [f"cuda:{number}" for number in range(gpus)] if gpus > 1 else [device]
    return [devices[number % len(devices)] for number in range(settings.workers or len(devices))]


def runs_in_this_process(settings: WorkerSettings, device: str) -> bool:
    return not settings.slurm and len(_local_devices(settings, device)) == 1


def run_jobs(
    jobs: Sequence[Job],
    settings: WorkerSettings,
    device: str,
    out: Path,
    workspace: Workspace | None = None,
) -> list[Outcome]:
    """Finish what is missing. Returns an outcome for each job that this call tried."""
    missing = [job for job in jobs if not job.is_finished()]
    if not missing:
        return []
    if runs_in_this_process(settings, device):
        return work(missing, device, workspace)
    with ExitStack() as stack:
        if settings.slurm:
            workers = stack.enter_context(submit_workers(missing, settings, device, out / "slurm"))
        else:
            devices = _local_devices(settings, device)[: len(missing)]
            workers = [_start_local(stack, missing, each, len(devices)) for each in devices]
        return _gather(missing, workers)


def _start_local(stack: ExitStack, jobs: Sequence[Job], device: str, sharing: int) -> Any:
    # A pool each, since one dead process breaks its whole pool.
    pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    return pool.submit(_work_in_child, jobs, device, max(1, torch.get_num_threads() // sharing))


def _work_in_child(jobs: Sequence[Job], device: str, threads: int) -> list[Outcome]:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    with hide_progress():
        return work(jobs, device)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _gather(jobs: Sequence[Job], workers: list[Any]) -> list[Outcome]:
    waiting = list(jobs)
    with progress_bar("Runs", len(jobs)) as advance:
        while True:
            all_done = all(worker.done() for worker in workers)
            still = [job for job in waiting if not job.is_finished()]
            advance(len(waiting) - len(still))
            waiting = still
            if all_done:
                break
            sleep(0.5)

    outcomes: dict[Path, Outcome] = {}
    crash = None
    for worker in workers:
        try:
            outcomes |= {outcome.folder: outcome for outcome in worker.result()}
        except Exception as error:
            crash = f"Its worker died. {explain(error)}"
    unfinished = {job.folder for job in waiting}
    for job in jobs:
        tried = outcomes.get(job.folder)
        if job.folder in unfinished:
            outcomes[job.folder] = tried or Outcome(job.folder, error=crash or "It did not finish.")
        elif (tried and tried.error) or (not tried and crash):
            outcomes[job.folder] = Outcome(job.folder)
    return list(outcomes.values())
