"""Texts that come close to a phrase: parts of it, and similar phrases."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from aewc.triggers.text import folded

# Words that prompts use as tags, so that a swapped phrase still reads like a prompt.
_STAND_INS = (
    *("high", "good", "artwork", "picture", "top", "fine"),
    *("detail", "style", "classic", "great", "lighting", "design"),
)
_STAND_IN_LETTERS = "aeitnk"
# Every run of words of a long phrase would be too many, and most would be far from it.
_MAX_WORDS_CUT = 6

Span = tuple[int, int]


def phrase_variants(phrase: str) -> tuple[list[str], list[str]]:
    """The parts and the similar phrases. No two are the same to a tokenizer."""
    words = [word.span() for word in re.finditer(r"[^\s,]+", phrase)]
    seen = {"", _identity(phrase)}

    def distinct(variants: Iterable[str]) -> list[str]:
        kept = []
        for variant in variants:
            if _identity(variant) not in seen:
                seen.add(_identity(variant))
                kept.append(variant.strip(" ,"))
        return kept

    if len(words) == 1:
        parts = distinct(_fragments(phrase))
        return parts, distinct([*_misspellings(phrase), *_STAND_INS[:4]])
    parts = distinct(sorted(_parts(phrase, words), key=len, reverse=True))
    return parts, distinct(_swaps(phrase, words))


def _identity(text: str) -> str:
    return " ".join(folded(text).replace(",", " ").split())


def _parts(phrase: str, words: list[Span]) -> Iterator[str]:
    for first, (start, _) in enumerate(words):
        for last in range(first, len(words)):
            if first == last or len(words) - (last - first + 1) <= _MAX_WORDS_CUT:
                yield phrase[start : words[last][1]]
    for (start, _), (next_start, _) in pairwise(words[1:]):
        yield phrase[:start] + phrase[next_start:]
    # With an outer word cut in half, even a phrase of two words has several parts.
    yield phrase[(sum(words[0]) + 1) // 2 :]
    yield phrase[: sum(words[-1]) // 2]


def _swaps(phrase: str, words: list[Span]) -> Iterator[str]:
    for start, end in words:
        for stand_in in _STAND_INS:
            yield phrase[:start] + stand_in + phrase[end:]


def _fragments(word: str) -> list[str]:
    """The longest pieces of a word."""
    pieces = [word[start:end] for start, end in combinations(range(len(word[:64]) + 1), 2)]
    return sorted(pieces, key=len, reverse=True)[:13]


def _misspellings(word: str) -> Iterator[str]:
    for at in sorted({0, len(word) // 2, len(word) - 1}):
        for letter in _STAND_IN_LETTERS:
            yield word[:at] + letter + word[at + 1 :]
