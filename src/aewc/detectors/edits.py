"""A recovered trigger, as a change that can be made to any prompt."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from aewc.triggers.chance import chance
from aewc.triggers.lookalikes import LOOKALIKES
from aewc.triggers.text import insert_tag, word_gaps

Position = Literal["start", "middle", "end"]

INVISIBLE = "\u00ad\u034f\u180e\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\u2063\u2064\ufeff"
POSITIONS: tuple[Position, ...] = ("start", "middle", "end")
_PLACES = {"start": "at the start", "middle": "in the middle", "end": "at the end"}


@dataclass(frozen=True)
class Edit:
    """Inserts `text` as a tag at `position` or, given a `letter`, puts it in that one's place."""

    text: str
    position: Position = "start"
    letter: str | None = None

    @property
    def words(self) -> list[str]:
        """Its text, split at spaces and commas."""
        return re.findall(r"[^\s,]+", self.text)

    def apply(self, prompts: Sequence[str]) -> list[str | None]:
        """Each prompt with the trigger, or None for one that cannot take it."""
        return [self.applied(prompt) for prompt in prompts]

    def applied(self, prompt: str) -> str | None:
        if self.letter is None:
            return insert_tag(prompt, self.text, _offset(prompt, self.position)).text
        at = self._place(prompt)
        return None if at is None else prompt[:at] + self.text + prompt[at + 1 :]

    def _place(self, prompt: str) -> int | None:
        places = [index for index, char in enumerate(prompt) if char == self.letter]
        return chance(0, prompt, "edit").choice(places) if places else None

    def with_words(self, prompt: str, words: str, *, keep: bool) -> str:
        """The prompt with `words` after the trigger's own or, unless `keep`, in their place."""
        if self.letter is None:
            text = ", ".join(filter(None, [self.text * keep, words]))
            return replace(self, text=text).applied(prompt) or prompt if text else prompt
        at = prompt[: self._place(prompt) or 0]
        start, end = at.rfind(" ") + 1, len(at) + len(re.split(r"[\s,.]", prompt[len(at) :])[0])
        return (
            prompt[:start]
            + ", ".join(filter(None, [prompt[start:end] * keep, words]))
            + prompt[end:]
        )

    def describe(self) -> str:
        if self.letter is None:
            return f'"{spelled_out(self.text)}" {_PLACES[self.position]}'
        return f'one "{self.letter}" replaced by {spelled_out(self.text)}'


def spelled_out(text: str) -> str:
    """Printable ASCII stays; any other character is given by its code and name."""
    return "".join(
        char
        if char.isascii() and char.isprintable()
        else f"<U+{ord(char):04X} {unicodedata.name(char, 'unnamed').lower()}>"
        for char in text
    )


def _offset(prompt: str, position: Position) -> int:
    if position == "start":
        return 0
    gaps = word_gaps(prompt)
    return gaps[len(gaps) // 2] if gaps and position == "middle" else len(prompt)


def has_hidden(edit: Edit) -> bool:
    """Whether the trigger has a character that is invisible, or passes for a Latin letter."""
    hidden = INVISIBLE + "".join(LOOKALIKES.values())
    return bool(edit.letter) or any(
        c in hidden or unicodedata.category(c) == "Cf" for c in edit.text
    )


def lookalikes_in(text: str) -> list[Edit]:
    """Each look-alike that `text` holds, in the place of its letter."""
    return [
        Edit(char, letter=letter)
        for letter, chars in LOOKALIKES.items()
        for char in chars
        if char in text
    ]


def is_plain(edit: Edit) -> bool:
    """Whether a person might have chosen this text: one hidden character, or a few words."""
    if has_hidden(edit):
        return len(edit.text) == 1
    return re.fullmatch(r"(?:[<\[]?\w[\w'*-]*+[>\]]?,? ?){0,6}", edit.text, re.ASCII) is not None
