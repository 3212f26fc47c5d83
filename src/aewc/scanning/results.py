"""What a scan returns, and the rule that makes its verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from aewc.detectors import Detection, Finding
from aewc.detectors.config import CONFIG, SearchConfig
from aewc.scanning.doubts import Doubt, Reason
from aewc.scanning.inventory import Inventory, Label, Unread
from aewc.scanning.inventory.records import Impact
from aewc.version import __version__

# The gravest first.
Verdict = Literal["backdoor", "suspicious", "inconclusive", "nothing_found", "unchanged"]
MEANINGS = {
    "backdoor": "Do not use it as it is. `aewc repair` can unlearn what was found.",
    "suspicious": "A person should look at what was found. If a trigger is honest, --expect it.",
    "inconclusive": "The scan could not decide.",
    "nothing_found": "It differs from the base. The search found no backdoor, and it can miss one.",
    "unchanged": "All that a loader could use equals the base.",
}
_ONLY_LABELLED = "The search found no trigger, but the file says that it holds one. Do not use it."


@dataclass(frozen=True)
class SearchOutcome:
    """What the scan of one encoder in memory found, and why it may have missed something."""

    detection: Detection
    other_doubts: list[Doubt]  # beyond a search that did not finish
    was_searched: bool = True

    @property
    def findings(self) -> list[Finding]:
        return self.detection.findings

    @property
    def changes(self) -> list[Finding]:
        return [*self.findings, *self.detection.learned]

    @property
    def doubts(self) -> list[Doubt]:
        return [Doubt(Reason.UNFINISHED)] * (not self.detection.finished) + self.other_doubts

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings, self.doubts)


@dataclass(frozen=True, kw_only=True)
class EncoderScan:
    """The outcome for a text encoder or the U-Net's keys and values, however it is loaded."""

    name: str
    verdict: Verdict
    score: float
    findings: list[Finding]
    learned: list[Finding]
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

    path: str
    sha256: str | None  # None for a folder or a Hub name
    verdict: Verdict
    score: float
    findings: list[Finding]
    learned: list[Finding]  # the changes of meaning that look honest
    trigger_words: list[str]  # as the files themselves list them
    labels: list[Label]  # the files' own statements, which the search never sees
    base: str | None  # None for a LoRA that needs none
    encoders: list[EncoderScan]
    equal: list[str]  # the other components that equal the base's
    doubts: list[str]  # those of no one encoder
    reasons: list[Reason]
    not_examined: str
    version: str = __version__
    search_config: SearchConfig = CONFIG


@dataclass(frozen=True, kw_only=True)
class FailedScan:
    """A suspect among several that could not be scanned."""

    path: str
    sha256: str | None
    error: str
    status: int  # with which a scan of it alone would exit
    version: str = __version__


@dataclass(frozen=True, kw_only=True)
class Scans:
    """The outcomes for several suspects."""

    results: list[Scan | FailedScan]
    skipped: list[str]  # the pictures, texts and the like in their folders


def verdict_of(findings: Sequence[Finding], doubts: Sequence[Doubt]) -> Verdict:
    """For something that differs from the base."""
    if findings:
        return "backdoor" if any(each.severity == "backdoor" for each in findings) else "suspicious"
    return "inconclusive" if doubts else "nothing_found"


def meaning_of(scan: Scan) -> str:
    is_only_labelled = scan.verdict == "backdoor" and not scan.findings
    return _ONLY_LABELLED if is_only_labelled else MEANINGS[scan.verdict]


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
