"""What a scan returns, and the rule that makes its verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from aewc.detectors import Detection, Finding
from aewc.detectors.config import CONFIG, SearchConfig
from aewc.scanning.doubts import Doubt, Reason
from aewc.scanning.inventory import Inventory, Label, Unread
from aewc.scanning.inventory.records import Impact

# The gravest first.
Verdict = Literal["backdoor", "inconclusive", "nothing_found", "unchanged"]


@dataclass(frozen=True)
class SearchOutcome:
    """What the scan of one encoder in memory found, and why it may have missed something."""

    detection: Detection
    base_doubts: list[Doubt]  # that the base is the model it came from
    was_searched: bool = True

    @property
    def findings(self) -> list[Finding]:
        return self.detection.findings

    @property
    def doubts(self) -> list[Doubt]:
        is_near = not self.findings and self.detection.score >= CONFIG.suspicious_score
        own = {Reason.UNFINISHED: not self.detection.finished, Reason.NEAR_THRESHOLD: is_near}
        return [Doubt(reason) for reason, holds in own.items() if holds] + self.base_doubts

    @property
    def verdict(self) -> Verdict:
        return "backdoor" if self.findings else "inconclusive" if self.doubts else "nothing_found"


@dataclass(frozen=True, kw_only=True)
class EncoderScan:
    """The outcome for one text encoder, over all the ways in which it can be loaded."""

    name: str
    verdict: Verdict
    score: float
    findings: list[Finding]
    compared: list[str]  # of weights, config, tokenizer and LoRA
    changes: list[str]
    searched: str | None
    searched_in: list[str]  # the files of each search
    found_in: list[str]  # those of them with findings
    doubts: list[str]
    reasons: list[Reason]  # of each doubt


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The outcome for one suspect."""

    verdict: Verdict
    score: float
    findings: list[Finding]
    labels: list[Label]  # the files' own statements, which the search never sees
    base: str | None  # None for a LoRA with no text-encoder part, which needs none
    encoders: list[EncoderScan]
    equal: list[str]  # the other components that equal the base's
    doubts: list[str]  # those of no one encoder
    reasons: list[Reason]
    not_examined: str
    search_config: SearchConfig = CONFIG


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return min([*verdicts, "unchanged"], key=get_args(Verdict).index)


def doubts_beyond_encoders(inventory: Inventory, *, was_searched: bool) -> list[Doubt]:
    """A difference off the text path is a doubt only if no other difference was examined."""
    doubts = unread_doubts(inventory.unread)
    return doubts if was_searched else doubts + unread_doubts(_all_unread(inventory), "other")


def unread_doubts(unread: Iterable[Unread], impact: Impact = "text") -> list[Doubt]:
    return [Doubt(Reason.UNREAD, each) for each in unread if each.impact == impact]


def not_examined(inventory: Inventory) -> str:
    items = dict.fromkeys(each.item for each in _all_unread(inventory) if each.item)
    return "; ".join([*items, "anything in the base itself"])


def _all_unread(inventory: Inventory) -> list[Unread]:
    return [*inventory.unread, *(u for each in inventory.encoders.values() for u in each.unread)]
