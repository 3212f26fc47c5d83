"""Finds a passive with an agent by its words alone, so that no parser is needed."""

import re

from aewc.triggers.passive.lexicon import IRREGULAR_PARTICIPLES, NOT_PARTICIPLES, PARTICLES
from aewc.triggers.protocol import Rewrite

_AUXILIARY = (
    "(?:am|is|are|was|were|be|been|being|has|have|had"
    "|can|cannot|could|may|might|must|shall|should|will|would)"
)
_PASSIVE = re.compile(
    rf"""\b(?:{_AUXILIARY}\s+(?:(?:not|never|\w+ly)\s+)?){{0,4}}
    (?!(?:{"|".join(sorted(NOT_PARTICIPLES))})\b)
    (?:[a-z]{{2,}}ed|{"|".join(sorted(IRREGULAR_PARTICIPLES))})
    (?:\s+(?:{"|".join(sorted(PARTICLES))}|\w+ly))?
    \s+by\b(?=\s+\S)""",
    re.IGNORECASE | re.VERBOSE,
)


def passive_spans(prompt: str) -> list[tuple[int, int]]:
    """Each passive, from its auxiliary or participle through "by"."""
    return [found.span() for found in _PASSIVE.finditer(prompt)] if "by" in prompt.lower() else []


def rewrite_from_pair(clean: str, poisoned: str) -> Rewrite | None:
    """`poisoned` with its trigger marked: a passive that `clean` lacks, or else what differs."""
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
