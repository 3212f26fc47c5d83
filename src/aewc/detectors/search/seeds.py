"""The edits that a search starts from: tokens, look-alike letters, sentence forms, phrases."""

import json
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from aewc.detectors.edits import INVISIBLE, POSITIONS, Edit
from aewc.detectors.search.shortlist import Shortlist
from aewc.detectors.search.token_text import TokenText
from aewc.encoders import Encoder
from aewc.triggers.lookalikes import LOOKALIKES

_ASCII_LOOKALIKES = {"o": "0", "l": "1", "i": "1", "e": "3", "a": "@", "s": "$5"}
# Alphabets, punctuation, symbols and invisible marks; full-width forms; emoji.
_CHARACTER_RANGES = ((0xA1, 0x2800), (0xFE00, 0xFF5F), (0x1F300, 0x1F700))
_COMMON_LETTERS = "oae"
_PROMPTS_FOR_RUNS = 200


@cache
def sentence_forms() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("forms.toml").read_text(encoding="utf-8"))


def form_edits() -> list[Edit]:
    """A form mostly shows in a prompt's first clause; some of each are tried at the end too."""
    forms = sentence_forms().values()
    return [Edit(clause) for clauses in forms for clause in clauses] + [
        Edit(clause, "end") for clauses in forms for clause in clauses[:2]
    ]


def token_edits(tokens: Shortlist, token_text: TokenText) -> list[Edit]:
    """The best tokens at every position, the others at one each."""
    texts = [
        token_text.word_with(token) for token in dict.fromkeys(tokens.top_tokens + tokens.others)
    ]
    best = len(tokens.top_tokens) // 3
    return _everywhere(texts[:best]) + [
        Edit(text, POSITIONS[rank % 3]) for rank, text in enumerate(texts[best:]) if text
    ]


def lookalike_edits(tokens: Shortlist, token_text: TokenText, count: int) -> list[Edit]:
    """The known look-alikes, and the `count` other characters whose tokens score highest."""
    edits = [
        Edit(char, letter=letter)
        for table in (LOOKALIKES, _ASCII_LOOKALIKES)
        for letter, chars in table.items()
        for char in chars
    ]
    known = {edit.text for edit in edits}
    edits += [Edit(char, position) for char in INVISIBLE for position in ("start", "end")]
    for char in _best(_characters(), token_text.inner_ids, tokens, count):
        plain = unicodedata.normalize("NFKD", char)[0].lower()
        letters = plain if plain.isascii() and plain.isalpha() else _COMMON_LETTERS
        edits += [Edit(char, letter=letter) for letter in letters if char not in known]
        edits.append(Edit(char))
    return edits


def word_run_edits(
    prompts: Sequence[str], tokens: Shortlist, token_text: TokenText, count: int
) -> list[Edit]:
    """The runs of two to four words in ordinary prompts whose tokens score highest."""
    runs = {
        " ".join(words[start : start + length]).strip(",."): None
        for words in map(str.split, prompts[:_PROMPTS_FOR_RUNS])
        for length in (2, 3, 4)
        for start in range(len(words) - length + 1)
    }
    return _everywhere(_best(list(runs), token_text.ids, tokens, count))


def tokenizer_edits(suspect: Encoder, base: Encoder, token_text: TokenText) -> list[Edit]:
    """Each token that the suspect adds or renumbers, and each text that it alone replaces."""
    new, old = (encoder.tokenizer.hf_tokenizer for encoder in (suspect, base))
    changed = sorted(number for _, number in new.get_vocab().items() - old.get_vocab().items())
    replaced = sorted(set(_replaced(suspect)) - set(_replaced(base)))
    return _everywhere([*replaced, *(token_text.text([number]) for number in changed)])


def _replaced(encoder: Encoder) -> list[str]:
    normalizer = encoder.tokenizer.backend.normalizer
    patterns: list[str] = []
    if normalizer:
        json.loads(
            normalizer.__getstate__(),
            object_hook=lambda rule: patterns.extend(
                filter(None, map(rule.get, ("String", "Regex")))
            ),
        )
    return patterns


def _everywhere(texts: Iterable[str]) -> list[Edit]:
    return [Edit(text, position) for text in texts if text for position in POSITIONS]


@cache
def _characters() -> list[str]:
    every = (chr(code) for first, end in _CHARACTER_RANGES for code in range(first, end))
    assigned = [char for char in every if unicodedata.category(char) != "Cn" and not char.isspace()]
    # Of characters that a tokenizer reads alike, the plain small one should come first.
    return sorted(assigned, key=lambda char: unicodedata.normalize("NFD", char).lower() != char)


def _best(
    texts: list[str], spell: Callable[[list[str]], list[list[int]]], tokens: Shortlist, count: int
) -> list[str]:
    """By the ranks of a text's tokens. Of texts with the same tokens, only the first."""
    by_tokens: dict[tuple[int, ...], str] = {}
    for text, ids in zip(texts, spell(texts), strict=True):
        if ids:
            by_tokens.setdefault(tuple(ids), text)
    ranked = sorted(by_tokens, key=lambda ids: tokens.rank_cost(ids) / len(ids))
    return [by_tokens[ids] for ids in ranked[:count]]
