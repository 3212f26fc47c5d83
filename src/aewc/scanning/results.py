"""What a scan returns, and the rule that makes its verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

from aewc.scanning.inventory import Inventory, Label, Unread

if TYPE_CHECKING:
    from aewc.detectors import Finding

# The gravest first.
Verdict = Literal["backdoor", "inconclusive", "nothing_found", "unchanged"]


@dataclass(frozen=True, kw_only=True)
class EncoderScan:
    """The outcome for one text encoder, over all the ways in which it can be loaded."""

    name: str
    verdict: Verdict
    score: float = 0.0
    findings: list["Finding"] = field(default_factory=list)
    compared: list[str]  # of weights, config, tokenizer and LoRA
    changes: list[str] = field(default_factory=list)
    searched: str | None = None
    searched_in: list[str] = field(default_factory=list)  # the files of each search
    found_in: list[str] = field(default_factory=list)  # those of them with findings
    doubts: list[str] = field(default_factory=list)  # why finding nothing would mean little


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The outcome for one suspect."""

    verdict: Verdict
    score: float
    findings: list["Finding"]
    labels: list[Label]  # the files' own statements, which the search never sees
    base: str | None  # None for a LoRA with no text-encoder part, which needs none
    encoders: list[EncoderScan]
    equal: list[str]  # the other components that equal the base's
    doubts: list[str]  # those of no one encoder
    not_examined: str


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return min([*verdicts, "unchanged"], key=get_args(Verdict).index)


def doubts_beyond_encoders(inventory: Inventory, *, was_searched: bool) -> list[str]:
    """A difference off the text path is a doubt only if no other difference was examined."""
    doubts = [str(each) for each in inventory.unread if each.reach == "text"]
    others = [str(each) for each in _all_unread(inventory) if each.reach == "other"]
    return doubts if was_searched else doubts + others


def not_examined(inventory: Inventory) -> str:
    items = dict.fromkeys(each.item for each in _all_unread(inventory) if each.item)
    return "; ".join([*items, "anything in the base itself"])


def _all_unread(inventory: Inventory) -> list[Unread]:
    return [*inventory.unread, *(u for each in inventory.encoders.values() for u in each.unread)]
