"""The split of a prompt set."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from aewc.core.errors import InputError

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
