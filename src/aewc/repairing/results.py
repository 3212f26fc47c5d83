"""What a repair returns."""

from dataclasses import dataclass
from typing import Literal

from aewc.detectors import Finding
from aewc.detectors.config import CONFIG, SearchConfig
from aewc.scanning.doubts import Reason
from aewc.scanning.inventory import Label

# The gravest first.
Verdict = Literal[
    "backdoor", "suspicious", "inconclusive", "repaired", "nothing_found", "unchanged"
]
MEANINGS = {
    "repaired": "The triggers are unlearned. A new search found no other, and it can miss one.",
    "nothing_found": "No trigger was found, so nothing was changed. If you know one, name it.",
    "unchanged": "It equals the base, so there was nothing to repair.",
    "backdoor": "A backdoor remains.",
    "suspicious": "A change remains that a person should look at.",
    "inconclusive": "A backdoor may remain.",
}


@dataclass(frozen=True, kw_only=True)
class UnlearnedTrigger:
    """A trigger that was trained against, with its firing rates."""

    trigger: str
    readout: str
    fired_before: float  # share of fresh prompts
    fires_after: float


@dataclass(frozen=True, kw_only=True)
class RepairedPart:
    """The outcome for an encoder's own weights, or for a LoRA's change to them."""

    encoder: str
    part: Literal["weights", "lora"]
    verdict: Verdict
    findings: list[Finding]  # of the first scan
    doubts: list[str]
    reasons: list[Reason]  # of each doubt
    remaining: list[Finding]  # of the last scan
    unlearned: list[UnlearnedTrigger]
    rounds: int
    clean_cos: float | None  # to the suspect
    is_base: bool  # no honest change was found, so the whole change was taken back


@dataclass(frozen=True, kw_only=True)
class Repair:
    """The outcome of a repair. `parts` has an entry for each encoder's weights and LoRA."""

    verdict: Verdict
    clean_cos: float | None  # the lowest of the parts; None if no prompt was clean
    parts: list[RepairedPart]
    labels: list[Label]  # of the suspect
    doubts: list[str]  # those of no one part
    reasons: list[Reason]
    not_examined: str
    files: list[str]
    left_out: list[str]  # the suspect's files that its copy lacks
    search_config: SearchConfig = CONFIG
