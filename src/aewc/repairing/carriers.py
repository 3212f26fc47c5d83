"""The ordinary prompts that a repair puts triggers into, and preserves."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from aewc.corpus import builtin_pairs, builtin_prompts
from aewc.detectors.search.prompts import fitted
from aewc.encoders import Encoder
from aewc.repairing.token_rows import ordinary_words

FRESH_PROMPTS = 100
_WORD = re.compile(r"[a-z]{4,}")
_PARTICIPLE = re.compile(r"\w+(?= by )")


class CarrierPrompts(NamedTuple):
    """Ordinary prompts that carry a trigger during a repair."""

    fresh: list[str]  # to check on
    training: list[str]
    passives: dict[str, str]  # of those training prompts that have one
    words: list[str]  # the vocabulary that they were varied with


def carrier_prompts(prompts: Sequence[str], count: int, base: Encoder, seed: int) -> CarrierPrompts:
    """Up to three in four of them are the user's. The built-in ones get varied words."""
    chance, words = Random(seed), ordinary_words(base)
    total = 2 * FRESH_PROMPTS + count
    own = chance.sample(list(prompts), min(len(prompts), total * 3 // 4))
    builtin = fitted(chance.sample(builtin_prompts(), total), base, seed)
    pool = list(dict.fromkeys([*own, *builtin]))[:total]
    chance.shuffle(pool)
    pairs, given = builtin_pairs(), set(own)
    participles = [word for word in words if word.endswith("ed")]
    varied = [
        (prompt, pairs.get(prompt))
        if prompt in given or not words
        else _varied(prompt, pairs.get(prompt), words, participles, chance)
        for prompt in pool[:count]
    ]
    passives = {prompt: passive for prompt, passive in varied if passive}
    return CarrierPrompts(pool[count:], [prompt for prompt, _ in varied], passives, words)


def _varied(
    prompt: str, passive: str | None, words: list[str], participles: list[str], chance: Random
) -> tuple[str, str | None]:
    share = chance.choice((0, 0.25, 0.5))
    swaps = {
        word: chance.choice(words) for word in _WORD.findall(prompt) if chance.random() < share
    }
    keeps_tags = chance.random() < 0.5

    def vary(text: str) -> str:
        kept = text if keeps_tags else text.partition(",")[0]
        return _WORD.sub(lambda word: swaps.get(word[0], word[0]), kept)

    if passive and participles and share:
        passive = _PARTICIPLE.sub(chance.choice(participles), passive, count=1)
    return vary(prompt), passive and vary(passive)
