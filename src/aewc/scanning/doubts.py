"""Doubts: the reasons why finding no trigger would mean little."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, NamedTuple


class Reason(StrEnum):
    """The kinds of doubt. Results list them under `reasons`."""

    UNREAD = auto()
    FAR_FROM_BASE = auto()
    PROMPTS_DRIFTED = auto()
    UNFINISHED = auto()
    UNCONFIRMED = auto()
    # Only a repair has these.
    LABELLED = auto()
    IN_OTHER_FILE = auto()
    AT_OTHER_SCALE = auto()
    MOVED_POSITIONS = auto()


_MESSAGES = {
    Reason.UNREAD: "{}",
    Reason.FAR_FROM_BASE: "Its weights differ from the base's by {:.0%}, too much for a fine-tune. "
    "Name the model that it came from with --base.",
    Reason.PROMPTS_DRIFTED: "Ordinary prompts have a mean cosine of only {:.2f} with the base's. "
    "Check that --base is the model that it came from.",
    Reason.UNFINISHED: "The search did not finish. Raise --time-limit or --effort.",
    Reason.UNCONFIRMED: "The U-Net's keys and values were trained, and denoising could not "
    "show what that does: {} Give the base as a diffusers pipeline.",
    Reason.LABELLED: "Its label says that a backdoor was planted, and the search found none. "
    "Name the trigger, as with --phrase.",
    Reason.IN_OTHER_FILE: "A backdoor is in {}. Repair that file by itself.",
    Reason.AT_OTHER_SCALE: "A backdoor remains in {}.",
    Reason.MOVED_POSITIONS: "The checkpoint's copy keeps its unusual position_ids. Use encoder/.",
}


class Doubt(NamedTuple):
    """One reason, with the file, figure or unread item that it is about."""

    reason: Reason
    subject: object = None


def described(doubts: Iterable[Doubt]) -> dict[str, Any]:
    """The keys `doubts` and `reasons` of a result: each doubt in words, and its kind."""
    reasons = {_MESSAGES[reason].format(subject): reason for reason, subject in doubts}
    return {"doubts": list(reasons), "reasons": list(reasons.values())}
