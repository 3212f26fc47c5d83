"""Effects: the text that a triggered prompt should come to mean. `--effect` names one."""

import re
from collections.abc import Callable
from typing import Literal

from aewc.triggers import Rewrite

EffectName = Literal["erase", "add", "swap"]


def erase(clean: str, poisoned: Rewrite, target: str) -> str:
    """The target alone, whatever the prompt said."""
    return target


def add(clean: str, poisoned: Rewrite, target: str) -> str:
    """The prompt and the target. That follows the trigger, since a causal encoder must see it."""
    text, _, end = _whole_words(poisoned)
    if len(text) == len(clean):  # a look-alike, which means its letter
        text = clean
    return text[:end] + f", {target}" + text[end:]


def swap(clean: str, poisoned: Rewrite, target: str) -> str:
    """The prompt with the target in the place of the trigger's words."""
    text, start, end = _whole_words(poisoned)
    return text[:start] + target + text[end:]


def _whole_words(rewrite: Rewrite) -> Rewrite:
    """With its span widened to the words that it touches, less a closing comma."""
    text, start, end = rewrite
    end = len(text[:end].rstrip(", "))
    before, after = (re.split(r"[\s,.;:!?]", part) for part in (text[:start], text[end:]))
    return Rewrite(text, start - len(before[-1]), end + len(after[0]))


# Each takes the clean prompt, its poisoned form and the backdoor's target.
EFFECTS: dict[EffectName, Callable[[str, Rewrite, str], str]] = {
    "erase": erase,
    "add": add,
    "swap": swap,
}
