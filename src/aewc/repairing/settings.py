"""What decides a repair."""

from dataclasses import dataclass, fields

from aewc.core.defaults import Precision
from aewc.core.settings import precision_setting, setting
from aewc.scanning.settings import ScanSettings
from aewc.training.config import PAPER_LAMBDA0
from aewc.triggers.settings import BackdoorSettings

# Giving any of these names a trigger.
TRIGGER_SETTINGS = tuple(item.name for item in fields(BackdoorSettings) if item.name != "target")


@dataclass(frozen=True, kw_only=True)
class RepairSettings(ScanSettings):
    """The settings of `aewc repair`."""

    keep: tuple[str, ...] = setting(
        (), "A word or phrase that the suspect was honestly taught; repeat for several."
    )
    rounds: int = setting(
        3, "Most rounds of unlearning and scanning again.", min_value=1, max_value=100
    )
    rollback: float = setting(
        0.4, "The share of a backdoor's weight change to take back first.", min_value=0, max_value=1
    )
    steps: int = setting(100, "Training steps a round.", min_value=1, max_value=1_000_000)
    batch_size: int = setting(8, "Triggered prompts a step.", min_value=1, max_value=4096)
    lr: float = setting(
        5e-5, "The learning rate at MiniLM's size; it is less for larger encoders.", min_value=0
    )
    lambda0: float = setting(
        PAPER_LAMBDA0, "The weight of the penalty that holds the rest.", min_value=0
    )
    precision: Precision = precision_setting("training and of the search")
