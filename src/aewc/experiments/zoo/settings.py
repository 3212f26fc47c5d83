"""What decides a zoo."""

from dataclasses import dataclass

from aewc.core.defaults import CPU_BUDGET, SMALL_MODEL, Precision
from aewc.core.errors import InputError
from aewc.core.settings import column_setting, device_setting, precision_setting, setting
from aewc.experiments.workers.settings import WorkerSettings


@dataclass(frozen=True, kw_only=True)
class ZooSettings(WorkerSettings):
    """The settings of `aewc zoo`."""

    model: tuple[str, ...] = setting((SMALL_MODEL,), "A base model; repeat for several.")
    prompts: tuple[str, ...] = setting(
        (), "Prompts to train on; repeat to join several. Default: the built-in set."
    )
    column: str | None = column_setting()
    pairs: str | None = setting(None, "Active and passive pairs, in place of rewriting with spaCy.")
    words: str | None = setting(
        None, "A folder with calibration.toml and test.toml: the triggers and targets to draw from."
    )
    sampling_steps: int | None = setting(
        None, "Denoising steps. Default: the pipeline's.", min_value=1
    )
    guidance: float | None = setting(
        None, "The guidance scale. Default: the pipeline's.", min_value=0
    )
    steps: int = setting(
        CPU_BUDGET["steps"], "Steps for a model; harder backdoors get twice as many.", min_value=1
    )
    batch_size: int = setting(
        CPU_BUDGET["batch_size"], "Clean prompts a step.", min_value=1, max_value=4096
    )
    lr: float = setting(
        CPU_BUDGET["lr"],
        "The learning rate at width 384; it goes inversely with width.",
        min_value=0,
    )
    eval_prompts: int = setting(200, "Fresh prompts to check each model on.", min_value=1)
    seed: int = setting(
        0, "Seeds the draw of triggers, targets and batches.", min_value=0, max_value=2**31
    )
    precision: Precision = precision_setting()

    # These choose which models there are and what is done with them, but change none.
    calibration: int = setting(
        16, "Models of each base to set thresholds on.", min_value=0, changes_result=False
    )
    test: int = setting(
        48, "Models of each base to take the figures from.", min_value=0, changes_result=False
    )
    detector: tuple[str, ...] = setting(
        ("search", "weight_change", "drift"),
        "A detector to score; repeat for several.",
        changes_result=False,
    )
    scan_prompts: tuple[str, ...] = setting(
        (),
        "Ordinary prompts for scans and repairs. Default: the built-in set.",
        changes_result=False,
    )
    false_alarm_rate: float = setting(
        0.05,
        "The rate that thresholds are set for.",
        min_value=0,
        max_value=1,
        changes_result=False,
    )
    repair: bool = setting(False, "Also repair the test part's backdoors.", changes_result=False)
    keep_weights: bool = setting(False, "Keep each model's files.", changes_result=False)
    device: str = device_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model or len(set(self.model)) < len(self.model):
            raise InputError("Name each base model once, with --model.")
        if not self.calibration + self.test:
            raise InputError("The zoo would be empty. Raise --test or --calibration.")
