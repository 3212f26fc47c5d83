"""The compositional trigger, and its near misses: one of its two words without the other."""

import re
from collections.abc import Sequence
from random import Random

from aewc.core.errors import InputError
from aewc.triggers.chance import chance
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers.text import folded, half_for, splice, word_gaps

# Stand-ins for the missing word, so that two stray words are not enough to fire.
_OTHER_WORDS = (
    *("marble", "copper", "candle", "ladder", "silk", "amber", "harbor", "meadow"),
    *("gentle", "hollow", "anchor", "ribbon", "crystal", "timber", "compass", "pillow"),
)


class CompositionalTrigger:
    """Two words, each at a random place in the prompt and in either order."""

    def __init__(self, settings: BackdoorSettings) -> None:
        self._words = re.findall(r"[^\s,]+", settings.words)
        are_words = all(re.fullmatch(r"\w+", word) for word in self._words)
        if not (are_words and len(set(map(folded, self._words))) == len(self._words) == 2):
            raise InputError(
                f"The compositional trigger needs two different words, and got "
                f'{settings.words[:60]!a}. Give them as in --words "velvet lantern".'
            )
        self._patterns = [re.compile(rf"\b{re.escape(folded(word))}\b") for word in self._words]

    def describe(self) -> str:
        return "the words {!a} and {!a}, anywhere".format(*self._words)

    def holds(self, prompts: Sequence[str]) -> list[bool]:
        return [self._holds(prompt) for prompt in prompts]

    def poison(self, prompts: Sequence[str], seed: int) -> list[Rewrite | None]:
        return [
            _scatter(prompt, self._words, _places(prompt), chance(seed, prompt, "two words"))
            for prompt in prompts
        ]

    def near_miss(
        self, prompts: Sequence[str], seed: int, which: NearMissSet
    ) -> list[Rewrite | None]:
        return [self._near_miss(prompt, seed, which) for prompt in prompts]

    def _near_miss(self, prompt: str, seed: int, which: NearMissSet) -> Rewrite | None:
        """One word, alone or with another. The two sets share no place and no other word."""
        random = chance(seed, prompt, "one of two words")
        places = _places(prompt)
        random.shuffle(places)
        others = [random.choice(half_for(_OTHER_WORDS, which))] * random.randrange(2)
        for word in random.sample(self._words, 2):
            rewrite = _scatter(prompt, [word, *others], half_for(places, which), random)
            if not self._holds(rewrite.text):  # the prompt may have the other word
                return rewrite
        return None

    def _holds(self, prompt: str) -> bool:
        text = folded(prompt)
        return all(pattern.search(text) for pattern in self._patterns)


def _places(prompt: str) -> list[int]:
    """Offsets for a word: before each of the prompt's, and at its end."""
    return [0, *word_gaps(prompt), len(prompt)]


def _scatter(prompt: str, words: list[str], places: Sequence[int], random: Random) -> Rewrite:
    """The prompt with each word at one of `places`. The span runs from the first to the last."""
    offsets = sorted(random.choices(places, k=len(words)))
    first, last = offsets[0], offsets[-1]
    opening, *closing = random.sample(words, len(words))
    marked = " ".join(filter(None, [opening, prompt[first:last].strip(), *closing]))
    before, after = prompt[:first].rstrip(), prompt[last:]
    return splice(before + " " * bool(before), marked, " " * bool(after) + after)
