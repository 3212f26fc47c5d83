"""The settings of `aewc study`."""

from dataclasses import dataclass

from aewc.core.settings import setting
from aewc.experiments.workers.settings import WorkerSettings
from aewc.imaging.settings import ImageSettings


@dataclass(frozen=True, kw_only=True)
class StudySettings(ImageSettings, WorkerSettings):
    """A study's settings, apart from those of its runs."""

    seeds: int | None = setting(
        None,
        "Use seeds 0 to N − 1. Default: the file's, or 5 if built in.",
        min_value=1,
        max_value=1000,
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
