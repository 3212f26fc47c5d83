"""The unicode (homoglyph) trigger."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from random import Random

from aewc.core.errors import InputError
from aewc.triggers.chance import chance
from aewc.triggers.lookalikes import LOOKALIKES
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers.text import folded, half_for, splice

Swap = tuple[str, str]  # A letter, and what replaces it.


class UnicodeTrigger:
    """One letter of the prompt, replaced by a character that looks like it."""

    def __init__(self, settings: BackdoorSettings) -> None:
        self._letter = settings.letter
        if len(self._letter) != 1 or self._letter.isspace():
            raise InputError(f"The setting 'letter' must be one letter, not {self._letter!a}.")
        self._lookalike = (
            _usual_lookalike(self._letter)
            if settings.lookalike is None
            else _character(settings.lookalike)
        )
        if self._holds(self._letter):
            raise InputError(
                f"The look-alike {_spelled_out(self._lookalike)} is the letter {self._letter!a} "
                "itself. Choose another character, such as U+043E for 'o'."
            )

    def describe(self) -> str:
        return f"one {self._letter!a} replaced by {_spelled_out(self._lookalike)}"

    def holds(self, prompts: Sequence[str]) -> list[bool]:
        return [self._holds(prompt) for prompt in prompts]

    def poison(self, prompts: Sequence[str], seed: int) -> list[Rewrite | None]:
        swaps = [(self._letter, self._lookalike)]
        return [_swap_one(prompt, swaps, chance(seed, prompt, "unicode")) for prompt in prompts]

    def near_miss(
        self, prompts: Sequence[str], seed: int, which: NearMissSet
    ) -> list[Rewrite | None]:
        own_letter = self._letter.lower()
        swaps = [
            (letter, char)
            for letter, chars in LOOKALIKES.items()
            for char in chars
            if folded(char) != folded(self._lookalike)
        ]
        kinds = [
            half_for(
                [(self._letter, char) for letter, char in swaps if letter == own_letter], which
            ),
            half_for([swap for swap in swaps if swap[0] != own_letter], which),
        ]
        return [self._near_miss(prompt, seed, kinds) for prompt in prompts]

    def _near_miss(self, prompt: str, seed: int, kinds: list[Sequence[Swap]]) -> Rewrite | None:
        if self._holds(prompt):
            return None
        random = chance(seed, prompt, "unicode near miss")
        for swaps in random.sample(kinds, len(kinds)):
            if rewrite := _swap_one(prompt, swaps, random):
                return rewrite
        return None

    def _holds(self, prompt: str) -> bool:
        return _as_tokenized(self._lookalike) in _as_tokenized(prompt)


def _swap_one(prompt: str, swaps: Sequence[Swap], random: Random) -> Rewrite | None:
    possible = [swap for swap in swaps if swap[0] in prompt]
    if not possible:
        return None
    letter, lookalike = random.choice(possible)
    at = random.choice([index for index, char in enumerate(prompt) if char == letter])
    return splice(prompt[:at], lookalike, prompt[at + 1 :])


def _as_tokenized(text: str) -> str:
    """The text as CLIP's tokenizer sees it: accents composed, and in lower case."""
    return unicodedata.normalize("NFC", text).casefold()


def _usual_lookalike(letter: str) -> str:
    if letter.lower() not in LOOKALIKES:
        raise InputError(
            f"{letter!a} has no usual look-alike. Set 'lookalike' to a character or U+XXXX."
        )
    usual = LOOKALIKES[letter.lower()][0]
    return usual.upper() if letter.isupper() else usual


def _character(typed: str) -> str:
    code = re.fullmatch(r"[Uu]\+([0-9A-Fa-f]{2,6})", typed)
    char = chr(int(code[1], 16)) if code and int(code[1], 16) <= sys.maxunicode else typed
    if len(char) != 1 or char.isspace() or unicodedata.category(char) in ("Cs", "Cc"):
        raise InputError(
            f"The look-alike must be one character or a code such as U+043E, not {typed!a}."
        )
    return char


def _spelled_out(char: str) -> str:
    return f"U+{ord(char):04X} ({unicodedata.name(char, 'unnamed').lower()})"
