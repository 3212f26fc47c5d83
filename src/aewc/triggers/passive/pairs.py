"""Finds the trigger in a ready-made pair of a clean and a poisoned prompt."""

import re

from aewc.triggers.passive.pattern import passive_spans
from aewc.triggers.protocol import Rewrite


def rewrite_from_pair(clean: str, poisoned: str) -> Rewrite | None:
    """The span is the passive that the clean side lacks, or else all the words that differ."""
    before = clean.split()
    words = list(re.finditer(r"\S+", poisoned))
    after = [word[0] for word in words]
    if not after or after == before:
        return None
    for start, end in passive_spans(poisoned):
        if poisoned[start:end] not in clean:
            return Rewrite(poisoned, start, end)
    first = min(_same_opening(before, after), len(after) - 1)
    same_ending = _same_opening(before[::-1], after[::-1])
    last = max(first, len(after) - 1 - same_ending)
    return Rewrite(poisoned, words[first].start(), words[last].end())


def _same_opening(one: list[str], other: list[str]) -> int:
    """How many words the two begin with in common."""
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
