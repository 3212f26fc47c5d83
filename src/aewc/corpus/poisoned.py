"""Clean prompts with their poisoned forms and near misses, as a run stores them."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class PoisonCounts:
    """How many prompts of a set were poisoned, and why the others were not."""

    clean: int
    already_triggered: int
    poisoned: int
    cannot_take_trigger: int
    lost_to_tokenizer: int
    near_misses: int


class Variant(NamedTuple):
    """A poisoned form or near miss that reaches the model."""

    text: str
    clean_index: int
    backdoor: int
    first_position: int
    meaning: str = ""  # what the attack would make it mean, unless that is the target alone


@dataclass(frozen=True, kw_only=True)
class PoisonedSet:
    """Clean prompts with their poisoned forms and near misses, for one or more backdoors."""

    clean: list[str]
    poisoned: list[Variant]
    near_misses: list[Variant]
    triggers: list[str]  # described, for each backdoor
    targets: list[str]
    counts: PoisonCounts
    effect: str = "erase"
