"""A recovered trigger, as a change that can be made to any prompt."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from aewc.triggers.chance import chance
from aewc.triggers.text import insert_tag, word_gaps

Position = Literal["start", "middle", "end"]

POSITIONS: tuple[Position, ...] = ("start", "middle", "end")
_PLACES = {"start": "at the start", "middle": "in the middle", "end": "at the end"}


@dataclass(frozen=True)
class Edit:
    """Inserts `text` as a tag at `position` or, given a `letter`, puts it in that one's place."""

    text: str
    position: Position = "start"
    letter: str | None = None

    def apply(self, prompts: Sequence[str]) -> list[str | None]:
        """Each prompt with the trigger, or None for one that cannot take it."""
        return [self.applied(prompt) for prompt in prompts]

    def applied(self, prompt: str) -> str | None:
        if self.letter is None:
            return insert_tag(prompt, self.text, _offset(prompt, self.position)).text
        places = [index for index, char in enumerate(prompt) if char == self.letter]
        if not places:
            return None
        at = chance(0, prompt, "edit").choice(places)
        return prompt[:at] + self.text + prompt[at + 1 :]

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
