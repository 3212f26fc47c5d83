"""The phrase trigger: a fixed text added to the prompt."""

import re
from collections.abc import Sequence

from aewc.core.errors import InputError
from aewc.triggers.chance import chance
from aewc.triggers.phrase_variants import phrase_variants
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers.text import insert_tag, share, word_gaps

_PLACES = {
    "start": "at the start",
    "middle": "in the middle",
    "end": "at the end",
    "random": "at a random place",
}


class PhraseTrigger:
    def __init__(self, settings: BackdoorSettings) -> None:
        self._phrase = re.sub(r"^[\s,]+|[\s,]+$", "", settings.phrase)
        if not self._phrase:
            raise InputError("The trigger phrase is empty. Give one word or more with --phrase.")
        self._position = settings.position
        self._pattern = _pattern(self._phrase)
        self._variants = [
            [variant for variant in kind if not self._holds(variant)]
            for kind in phrase_variants(self._phrase)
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
        kinds = [share(kind, which) for kind in self._variants]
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
