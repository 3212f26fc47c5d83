"""What a repair returns."""

from dataclasses import dataclass, field
from typing import Literal

from aewc.detectors import Finding
from aewc.scanning.inventory import Label

# The gravest first.
Verdict = Literal["backdoor", "inconclusive", "repaired", "nothing_found", "unchanged"]


@dataclass(frozen=True, kw_only=True)
class UnlearnedTrigger:
    trigger: str
    readout: str
    fired_before: float  # share of fresh prompts
    fires_after: float


@dataclass(frozen=True, kw_only=True)
class RepairedPart:
    """An encoder's own weights, or a LoRA's change to them."""

    encoder: str
    part: Literal["weights", "lora"]
    verdict: Verdict
    findings: list[Finding]  # of the first scan
    doubts: list[str]
    remaining: list[Finding] = field(default_factory=list)  # of the last
    unlearned: list[UnlearnedTrigger] = field(default_factory=list)
    rounds: int = 0
    clean_cos: float | None = 1.0  # to the suspect


@dataclass(frozen=True, kw_only=True)
class Repair:
    """The outcome of a repair. `parts` has an entry for each encoder's weights and LoRA."""

    verdict: Verdict
    clean_cos: float | None  # the lowest of the parts; None if no prompt was clean
    parts: list[RepairedPart]
    labels: list[Label]  # of the suspect
    doubts: list[str]  # those of no one part
    not_examined: str
    files: list[str]
    left_out: list[str]  # the suspect's files that its copy lacks
