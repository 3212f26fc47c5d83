"""Recognises a passive with an agent by its words alone, so that no parser is needed."""

import re

from aewc.triggers.passive.lexicon import IRREGULAR_PARTICIPLES, NOT_PARTICIPLES, PARTICLES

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
