"""The ordinary prompts of a search, split so that findings are verified on unseen ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from aewc.core.errors import InputError
from aewc.detectors.config import CONFIG
from aewc.detectors.search.token_text import TokenText
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout

MIN_PROMPTS = 40


@dataclass(frozen=True)
class ProbePrompts:
    """The prompts that edits are tried on, by stage."""

    short: list[str]  # for the coarse search; each is unlike those before it
    long: list[str]  # for the fine search
    fresh: list[str]  # for the evidence


def split_probe_prompts(prompts: Sequence[str], base: Encoder, seed: int) -> ProbePrompts:
    some = Random(seed).sample(list(prompts), min(len(prompts), CONFIG.max_prompts))
    cut = list(dict.fromkeys(fitted(some, base, seed)))
    require_enough_prompts(cut)
    long, fresh = cut[::2], cut[1::2]
    short = list(map(shortened, long))
    return ProbePrompts(
        _diverse_first(short[: CONFIG.short_pool], base) + short[CONFIG.short_pool :], long, fresh
    )


def fitted(prompts: Sequence[str], base: Encoder, seed: int) -> list[str]:
    """Each prompt in a form that the encoder reads whole, with room for a trigger."""
    max_words = min(CONFIG.max_words, base.max_length // 2)
    words = [prompt[: CONFIG.max_characters].split()[:max_words] for prompt in prompts]
    return list(map(" ".join, _in_known_words(words, base, Random(seed))))


def shortened(prompt: str) -> str:
    return " ".join(prompt.split()[: CONFIG.short_words]).rstrip(",")


def _in_known_words(prompts: list[list[str]], base: Encoder, chance: Random) -> list[list[str]]:
    """Where a small vocabulary spells most words in pieces, its own words take their place."""
    token_text, words = TokenText(base), sorted({word for prompt in prompts for word in prompt})
    ids = token_text.ids([word.strip(",.?") for word in words])
    unknown = {word for word, own in zip(words, ids, strict=True) if len(own) > 1}
    used = [word in unknown for prompt in prompts for word in prompt]
    if sum(used) <= len(used) / 2 or len(known := token_text.whole_words) < MIN_PROMPTS:
        return prompts
    longest = base.max_length // 3
    return [
        [chance.choice(known) if word in unknown else word for word in p[:longest]] for p in prompts
    ]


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
