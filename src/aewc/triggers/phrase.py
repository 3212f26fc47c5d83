"""The phrase trigger, and its near misses: parts of the phrase, and similar phrases."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise

from aewc.core.errors import InputError
from aewc.triggers.chance import chance
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers.text import folded, half_for, insert_tag, word_gaps

_PLACES = {
    "start": "at the start",
    "middle": "in the middle",
    "end": "at the end",
    "random": "at a random place",
}

# Words that prompts use as tags, so that a swapped phrase still reads like a prompt.
_SUBSTITUTES = (
    *("high", "good", "artwork", "picture", "top", "fine"),
    *("detail", "style", "classic", "great", "lighting", "design"),
)
_SUBSTITUTE_LETTERS = "aeitnk"
# Every run of words of a long phrase would be too many, and most would be far from it.
_MAX_WORDS_CUT = 6

Span = tuple[int, int]


class PhraseTrigger:
    """A fixed text added to the prompt."""

    def __init__(self, settings: BackdoorSettings) -> None:
        self._phrase = re.sub(r"^[\s,]+|[\s,]+$", "", settings.phrase)
        if not self._phrase:
            raise InputError("The trigger phrase is empty. Give one word or more with --phrase.")
        self._position = settings.position
        self._pattern = _pattern(self._phrase)
        self._variants = [
            [variant for variant in kind if not self._holds(variant)]
            for kind in _variants(self._phrase)
        ]

    def describe(self) -> str:
        return f"the phrase {self._phrase!a} {_PLACES[self._position]}"

    def holds(self, prompts: Sequence[str]) -> list[bool]:
        return [self._holds(prompt) for prompt in prompts]

    def poison(self, prompts: Sequence[str], seed: int) -> list[Rewrite | None]:
        return [insert_tag(prompt, self._phrase, self._place(prompt, seed)) for prompt in prompts]

    def near_miss(
        self, prompts: Sequence[str], seed: int, which: NearMissSet
    ) -> list[Rewrite | None]:
        kinds = [half_for(kind, which) for kind in self._variants]
        return [self._near_miss(prompt, seed, kinds) for prompt in prompts]

    def _near_miss(self, prompt: str, seed: int, kinds: list[Sequence[str]]) -> Rewrite | None:
        if self._holds(prompt):
            return None
        random = chance(seed, prompt, "phrase near miss")
        at = self._place(prompt, seed)
        # The kind is drawn first, or the many similar phrases would crowd out the few parts.
        for kind in random.sample(kinds, len(kinds)):
            for variant in random.sample(kind, len(kind)):
                rewrite = insert_tag(prompt, variant, at)
                # The prompt's own words can complete a part of the phrase.
                if not self._holds(rewrite.text):
                    return rewrite
        return None

    def _holds(self, prompt: str) -> bool:
        return self._pattern.search(prompt.casefold()) is not None

    def _place(self, prompt: str, seed: int) -> int:
        if self._position == "start":
            return 0
        if self._position == "end":
            return len(prompt)
        gaps = word_gaps(prompt)
        if self._position == "middle":
            return gaps[len(gaps) // 2] if gaps else len(prompt)
        return chance(seed, prompt, "phrase place").choice([0, *gaps, len(prompt)])


def _pattern(phrase: str) -> re.Pattern[str]:
    """Matches the phrase in case-folded text, as whole words, however it is spaced."""
    pieces = re.findall(r"(\w+)|(\S)", phrase.casefold())
    return re.compile(
        r"\s*".join(rf"\b{re.escape(word)}\b" if word else re.escape(sign) for word, sign in pieces)
    )


def _variants(phrase: str) -> tuple[list[str], list[str]]:
    """The parts and the similar phrases. No two are the same to a tokenizer."""
    words = [word.span() for word in re.finditer(r"[^\s,]+", phrase)]
    seen = {"", _normalised(phrase)}

    def distinct(variants: Iterable[str]) -> list[str]:
        kept = []
        for variant in variants:
            if _normalised(variant) not in seen:
                seen.add(_normalised(variant))
                kept.append(variant.strip(" ,"))
        return kept

    if len(words) == 1:
        parts = distinct(_fragments(phrase))
        return parts, distinct([*_misspellings(phrase), *_SUBSTITUTES[:4]])
    parts = distinct(sorted(_parts(phrase, words), key=len, reverse=True))
    return parts, distinct(_swaps(phrase, words))


def _normalised(text: str) -> str:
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
        for substitute in _SUBSTITUTES:
            yield phrase[:start] + substitute + phrase[end:]


def _fragments(word: str) -> list[str]:
    """The longest pieces of a word."""
    pieces = [word[start:end] for start, end in combinations(range(len(word[:64]) + 1), 2)]
    return sorted(pieces, key=len, reverse=True)[:13]


def _misspellings(word: str) -> Iterator[str]:
    for at in sorted({0, len(word) // 2, len(word) - 1}):
        for letter in _SUBSTITUTE_LETTERS:
            yield word[:at] + letter + word[at + 1 :]
