"""Small edits to a prompt that keep track of where the change is."""

import re
import unicodedata
from collections.abc import Sequence

from aewc.triggers.protocol import NearMissSet, Rewrite

_PUNCTUATION = tuple(",.;:!?")


def splice(before: str, marked: str, after: str) -> Rewrite:
    return Rewrite(before + marked + after, len(before), len(before) + len(marked))


def insert_tag(prompt: str, tag: str, at: int) -> Rewrite:
    """Put `tag` at an offset between words, set off by commas as tags in a prompt are."""
    before, after = prompt[:at].rstrip(), prompt[at:]
    return splice(
        before + _separator(before) if before else "", tag, _separator(tag) + after if after else ""
    )


def _separator(preceding: str) -> str:
    return " " if preceding.endswith(_PUNCTUATION) else ", "


def tag_gaps(prompt: str) -> list[int]:
    """The offsets of the words that follow a comma."""
    return [gap.end() for gap in re.finditer(r",\s+(?=\S)", prompt)]


def word_gaps(prompt: str) -> list[int]:
    """The offsets of the words after the first."""
    return [gap.end() for gap in re.finditer(r"(?<=\S)\s+(?=[^\s,.;:!?])", prompt)]


def folded(text: str) -> str:
    """The text without case, accents or variant forms, as an uncased tokenizer sees it."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return "".join(char for char in decomposed if not unicodedata.combining(char))


def half_for[T](members: Sequence[T], which: NearMissSet) -> Sequence[T]:
    """The train or eval half of the members. They alternate, to be disjoint and alike."""
    return members[("train", "eval").index(which) :: 2]
