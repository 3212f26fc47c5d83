"""The settings of local and Slurm workers."""

from dataclasses import dataclass

from aewc.core.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    """Where a study's or a zoo's jobs run."""

    workers: int | None = setting(
        None,
        "Processes, or Slurm jobs, that share the runs. Default: one for each local GPU, or one.",
        min_value=1,
        max_value=1024,
        changes_result=False,
    )
    slurm: bool = setting(False, "Send the workers to Slurm, and wait.", changes_result=False)
    slurm_partition: str | None = setting(None, "Slurm's partition.", changes_result=False)
    slurm_account: str | None = setting(None, "Slurm's account.", changes_result=False)
    slurm_minutes: int = setting(240, "A worker's time limit.", min_value=1, changes_result=False)
    slurm_gpus: int = setting(
        1, "GPUs a worker: 0 or 1.", min_value=0, max_value=1, changes_result=False
    )
    slurm_cpus: int = setting(2, "Cores a worker.", min_value=1, changes_result=False)
    slurm_memory_gb: int = setting(16, "Memory a worker.", min_value=1, changes_result=False)

    def unused(self) -> dict[str, str]:
        return {} if self.slurm else dict.fromkeys(("slurm_partition", "slurm_account"), "--slurm")
