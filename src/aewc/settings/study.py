"""What a study has beyond its runs' settings, and where its runs are carried out."""

from dataclasses import dataclass

from aewc.settings.fields import Settings, setting
from aewc.settings.images import ImageSettings


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    workers: int | None = setting(
        None,
        "Processes, or Slurm jobs, that share the runs. Default: one for each local GPU, or one.",
        least=1,
        most=1024,
        changes_result=False,
    )
    slurm: bool = setting(False, "Send the workers to Slurm, and wait.", changes_result=False)
    slurm_partition: str | None = setting(None, "Slurm's partition.", changes_result=False)
    slurm_account: str | None = setting(None, "Slurm's account.", changes_result=False)
    slurm_minutes: int = setting(240, "A worker's time limit.", least=1, changes_result=False)
    slurm_gpus: int = setting(1, "GPUs a worker: 0 or 1.", least=0, most=1, changes_result=False)
    slurm_cpus: int = setting(2, "Cores a worker.", least=1, changes_result=False)
    slurm_memory_gb: int = setting(16, "Memory a worker.", least=1, changes_result=False)

    def unused(self) -> dict[str, str]:
        return {} if self.slurm else dict.fromkeys(("slurm_partition", "slurm_account"), "--slurm")


@dataclass(frozen=True, kw_only=True)
class StudySettings(ImageSettings, WorkerSettings):
    seeds: int | None = setting(
        None, "Use seeds 0 to N − 1. Default: the file's, or 5 if built in.", least=1, most=1000
    )
    cpu_budget: bool = setting(
        False, "Without a GPU: 150 steps of batch 8 at lr 1e-4, 3 seeds, 300 held-out prompts."
    )
    ood_prompts: str | None = setting(
        None, "Out-of-distribution prompts. Default for the study ood: AG News from the Hub."
    )
    ood_column: str | None = setting(None, "Their column, by name or by number from 1.")
    experts: tuple[str, ...] = setting((), "A style LoRA for the expert studies; repeat for more.")
    keep_weights: bool = setting(False, "Keep each run's encoder.", changes_result=False)
