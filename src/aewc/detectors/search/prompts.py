"""The ordinary prompts of a search, split so that findings are verified on unseen ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from aewc.core.errors import InputError
from aewc.detectors.config import CONFIG
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout

MIN_PROMPTS = 40


@dataclass(frozen=True)
class ProbePrompts:
    """The prompts that edits are tried on, by stage."""

    short: list[str]  # for the coarse search; each is unlike those before it
    usual: list[str]  # for the fine search, and to locate a target
    fresh: list[str]  # for the evidence


def split_probe_prompts(prompts: Sequence[str], base: Encoder, seed: int) -> ProbePrompts:
    max_words = min(CONFIG.max_words, base.max_length // 2)
    words = (prompt[: CONFIG.max_characters].split()[:max_words] for prompt in prompts)
    cut = list(dict.fromkeys(map(" ".join, words)))
    require_enough_prompts(cut)
    Random(seed).shuffle(cut)
    usual, fresh = cut[::2], cut[1::2]
    short = [" ".join(prompt.split()[: CONFIG.short_words]).rstrip(",") for prompt in usual]
    return ProbePrompts(
        _diverse_first(short[: CONFIG.short_pool], base) + short[CONFIG.short_pool :], usual, fresh
    )


def require_enough_prompts(prompts: Sequence[str]) -> None:
    if len(prompts) < MIN_PROMPTS:
        raise InputError(
            f"A scan needs {MIN_PROMPTS} different prompts, and got {len(prompts)}. "
            "Give more, or leave out --prompts."
        )


def _diverse_first(prompts: list[str], base: Encoder) -> list[str]:
    vectors = Readout(base).summaries(prompts)
    cosines = (vectors @ vectors.T).fill_diagonal_(2)
    order = [0]
    while len(order) < len(prompts):
        order.append(int(cosines[order].amax(0).argmin()))
    return [prompts[index] for index in order]
