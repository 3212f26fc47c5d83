"""The order of a trigger's words, or of a rare word's tokens.

Most orders have nearly the same effect, so the search stops at any of them.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, permutations, product

import numpy as np

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import POSITIONS, Edit
from aewc.detectors.search.token_text import TokenText

_PHRASE_END = re.compile(r"[,.;:]|\b(?:at|by|for|in|is|of|on|with)\b")
_WORD = re.compile(r"[^\s,]+")


class WordOrder:
    """Which words follow each other in ordinary prompts, and which end a phrase."""

    def __init__(self, prompts: Sequence[str]) -> None:
        parts = (part.split() for each in prompts for part in _PHRASE_END.split(each.lower()))
        phrases = [words for words in parts if len(words) > 1]
        self._counts = Counter(word for words in phrases for word in words)
        self._endings = Counter(words[-1] for words in phrases)
        self._pairs = {pair for words in phrases for pair in pairwise(words)}

    def surprise(self, text: str) -> float:
        """Low for a natural order. Only orders of the same words can be compared."""
        total = CONFIG.comma_surprise * text.count(",")
        for words in map(str.split, text.lower().split(",")):
            for word, after in pairwise([*words, None]):
                ends = (self._endings[word] + 0.5) / (self._counts[word] + 1)
                ends = min(max(ends, CONFIG.min_ending_share), 1 - CONFIG.min_ending_share)
                total -= math.log(ends if after is None else 1 - ends)
                total -= CONFIG.known_pair_bonus * ((word, after) in self._pairs)
        return total

    def best(
        self, edit: Edit, token_text: TokenText, misfits: Callable[[list[Edit]], list[float]]
    ) -> Edit:
        """The order that is natural and fits at every position, placed where it fits best."""
        texts = [] if edit.letter else _orders(edit.text, token_text)
        if len(texts) < 2:
            return edit
        found = misfits([Edit(text, position) for text in texts for position in POSITIONS])
        logs = np.log(np.reshape(found, (len(texts), -1)) + CONFIG.misfit_floor)
        surprises = np.array([self.surprise(text) for text in texts])
        best = int(((logs.mean(1) + logs.min(1)) / 2 + CONFIG.order_cost * surprises).argmin())
        if texts[best] == edit.text:
            return edit
        return replace(edit, text=texts[best], position=POSITIONS[logs[best].argmin()])


def _orders(text: str, token_text: TokenText) -> list[str]:
    """Its words in each order, with its commas and without, or else its tokens."""
    words = _WORD.findall(text)
    if len(words) > 1:
        frames = _WORD.sub("{}", text), " ".join(["{}"] * len(words))
        orders = product(frames, _some_orders(words))
        return list(dict.fromkeys(frame.format(*order) for frame, order in orders))
    pieces = [token_text.text([token]) for token in token_text.ids([text])[0]]
    if "".join(pieces) != text:
        return [text]
    return list(dict.fromkeys(map("".join, _some_orders(pieces))))


def _some_orders(parts: list[str]) -> list[Sequence[str]]:
    """All orders of a few parts. Of more, those in which two neighbours change places."""
    if len(parts) <= CONFIG.max_permuted:
        return list(permutations(parts))
    swapped = ([*parts[:n], parts[n + 1], parts[n], *parts[n + 2 :]] for n in range(len(parts) - 1))
    return [parts, *swapped]
