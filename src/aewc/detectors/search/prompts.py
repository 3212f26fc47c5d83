"""The ordinary prompts, dealt into parts so that evidence never comes from the search's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from aewc.core.errors import InputError
from aewc.detectors.search.trials import summarise
from aewc.encoders import Encoder

MIN_PROMPTS = 40
_MAX_WORDS = 30  # so that a trigger at the end is not cut off
_MAX_CHARACTERS = 400  # for text without spaces
_SHORT_WORDS = 8
_POOL = 48


@dataclass(frozen=True)
class ProbePrompts:
    short: list[str]  # for the coarse search; each is unlike those before it
    usual: list[str]  # for the fine search, and to locate a target
    fresh: list[str]  # for the evidence


def split_probe_prompts(prompts: Sequence[str], base: Encoder, seed: int) -> ProbePrompts:
    max_words = min(_MAX_WORDS, base.max_length // 2)
    words = (prompt[:_MAX_CHARACTERS].split()[:max_words] for prompt in prompts)
    cut = list(dict.fromkeys(map(" ".join, words)))
    require_enough_prompts(cut)
    Random(seed).shuffle(cut)
    usual, fresh = cut[::2], cut[1::2]
    short = [" ".join(prompt.split()[:_SHORT_WORDS]).rstrip(",") for prompt in usual]
    return ProbePrompts(_unlike_first(short[:_POOL], base) + short[_POOL:], usual, fresh)


def require_enough_prompts(prompts: Sequence[str]) -> None:
    if len(prompts) < MIN_PROMPTS:
        raise InputError(
            f"A scan needs {MIN_PROMPTS} different prompts, and got {len(prompts)}. "
            "Give more, or leave out --prompts."
        )


def _unlike_first(prompts: list[str], base: Encoder) -> list[str]:
    vectors = summarise(base, prompts, prompts, "pooled")
    likeness = (vectors @ vectors.T).fill_diagonal_(2)
    order = [0]
    while len(order) < len(prompts):
        order.append(int(likeness[order].amax(0).argmin()))
    return [prompts[index] for index in order]
