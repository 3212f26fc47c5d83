"""A command's prompts: gathered from its files, and split into disjoint parts."""

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass

from aewc.core.errors import InputError
from aewc.corpus.builtin import builtin_prompts
from aewc.corpus.prompts import read_pairs, read_prompts


def gather_prompts(
    files: Sequence[str], column: str | None, pair_files: Sequence[str] = ()
) -> list[str]:
    """The files' prompts and the pairs' clean sides, once each; with neither, the built-in set."""
    if column is not None and not files:
        raise InputError("--column would be ignored: it needs --prompts.")
    found = [prompt for file in files for prompt in read_prompts(file, column).prompts]
    found += [clean for file in pair_files for clean, _ in read_pairs(file)]
    return list(dict.fromkeys(found or builtin_prompts()))


def user_prompts(
    files: Sequence[str], column: str | None, pair_files: Sequence[str] = ()
) -> list[str] | None:
    """As `gather_prompts`, but None if the user gave none."""
    return gather_prompts(files, column, pair_files) if files or pair_files or column else None


def hash_prompts(prompts: list[str]) -> str:
    return hashlib.sha256(json.dumps(prompts).encode()).hexdigest()


MIN_PROMPTS = 10


@dataclass(frozen=True)
class Split:
    """Disjoint prompts for training, for estimating importance and for evaluation."""

    train: list[str]
    importance: list[str]
    held_out: list[str]


def split_prompts(
    prompts: Sequence[str], *, max_held_out: int, max_importance: int, seed: int
) -> Split:
    """A seeded split, whatever the prompts' order. Each small part takes at most a fifth."""
    # Tokenizers fold case and spacing, so prompts that differ only so would leak across parts.
    distinct = {" ".join(prompt.casefold().split()): prompt for prompt in sorted(prompts)}
    shuffled = list(distinct.values())
    if len(shuffled) < MIN_PROMPTS:
        raise InputError(
            f"Too few prompts: {len(shuffled)} distinct, and a run needs {MIN_PROMPTS}. "
            "Add more, or leave out --prompts to use the built-in set."
        )
    random.Random(seed).shuffle(shuffled)
    fifth = len(shuffled) // 5
    held_out_end = min(max_held_out, fifth)
    importance_end = held_out_end + min(max_importance, fifth)
    return Split(
        held_out=shuffled[:held_out_end],
        importance=shuffled[held_out_end:importance_end],
        train=shuffled[importance_end:],
    )
