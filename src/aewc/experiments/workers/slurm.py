"""Workers as a Slurm job array, through submitit."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError, missing_extra
from aewc.experiments.workers.settings import WorkerSettings
from aewc.experiments.workers.worker import Job, work


def _executor(logs: Path) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise missing_extra("slurm", "Running on Slurm") from error
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on the PATH. Use a Slurm login node, or drop --slurm.")
    # submitit logs to standard output too, which is for the result alone.
    logging.getLogger("submitit").handlers = [logging.StreamHandler()]
    return submitit.AutoExecutor(logs, cluster="slurm")


@contextmanager
def submit_workers(
    jobs: Sequence[Job], settings: WorkerSettings, device: str, logs: Path
) -> Iterator[list[Any]]:
    """Yields submitit's jobs, and cancels those that are left when the block ends."""
    executor = _executor(logs)
    count = min(settings.workers or 1, len(jobs))
    where = {"slurm_partition": settings.slurm_partition, "slurm_account": settings.slurm_account}
    executor.update_parameters(
        name="aewc",
        timeout_min=settings.slurm_minutes,
        cpus_per_task=settings.slurm_cpus,
        mem_gb=settings.slurm_memory_gb,
        slurm_array_parallelism=count,
        **{name: value for name, value in where.items() if value},
        **({"gpus_per_node": 1} if settings.slurm_gpus else {}),
    )
    workers = executor.map_array(work, [jobs] * count, [device] * count)
    try:
        yield workers
    finally:
        for worker in workers:
            if not worker.done():
                worker.cancel(check=False)
