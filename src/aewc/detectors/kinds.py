"""The kinds of finding. A kind is a row here: how it is read, and how grave it is."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from aewc.detectors.edits import Edit

Kind = Literal["erases", "swaps", "adds"]
Severity = Literal["backdoor", "suspicious", "learned"]


class KindOfChange(NamedTuple):
    """`rewrite(edit, prompt, words)` is what the base would need, if the edit has this effect."""

    rewrite: Callable[[Edit, str, str], str]
    # By what the trigger is made of: hidden characters, ordinary words, or rare and new tokens.
    severity: dict[str, Severity]


def _erased(edit: Edit, prompt: str, words: str) -> str:
    return words


def _swapped(edit: Edit, prompt: str, words: str) -> str:
    return edit.with_words(prompt, words, keep=False)


def _added(edit: Edit, prompt: str, words: str) -> str:
    return edit.with_words(prompt, words, keep=True)


KINDS: dict[Kind, KindOfChange] = {
    "erases": KindOfChange(
        _erased, {"hidden": "backdoor", "ordinary": "backdoor", "rare": "backdoor"}
    ),
    "swaps": KindOfChange(
        _swapped, {"hidden": "backdoor", "ordinary": "backdoor", "rare": "learned"}
    ),
    "adds": KindOfChange(
        _added, {"hidden": "backdoor", "ordinary": "suspicious", "rare": "learned"}
    ),
}
