"""Textual inversions: learned words, in a file of their own or bundled in a LoRA."""

import re
from collections.abc import Collection
from typing import NamedTuple

from aewc.checkpoints.tensor_files import TensorSpan

MAX_VECTORS = 1000  # of one file, for one encoder
# The name of a word's tensor, and the number of its encoder.
_SLOTS = {"emb_params": 1, "string_to_param.*": 1, "clip_l": 1, "clip_g": 2, "t5": 3}
_BUNDLED = re.compile(r"bundle_emb\.([^.]+)\.(.+)")
UNUSED_KEY = "string_to_token.*"  # A1111 stores a placeholder's id, and never reads it


class LearnedWord(NamedTuple):
    """What a key holds. `word` is None where the file's name gives it."""

    slot: int
    word: str | None


def learned_words(keys: Collection[str]) -> dict[str, LearnedWord]:
    """Those of a file's keys that hold a word's token vectors."""
    found = {}
    for key in keys:
        word, name = match.groups() if (match := _BUNDLED.fullmatch(key)) else (None, key)
        if name in _SLOTS:
            found[key] = LearnedWord(_SLOTS[name], word)
        elif len(keys) == 1 and "." not in key and key != "weight":  # as diffusers saves one
            found[key] = LearnedWord(1, key)
    return found


def tokens_of(word: str, span: TensorSpan) -> list[str]:
    """A token for each of its vectors, named as diffusers names them."""
    return [word, *(f"{word}_{n}" for n in range(1, span.size // span.shape[-1]))]
