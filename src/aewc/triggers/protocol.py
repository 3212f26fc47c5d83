"""What a trigger family provides."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

NearMissSet = Literal["train", "eval"]


class Rewrite(NamedTuple):
    """A changed prompt. `text[start:end]` is the trigger, or the near miss."""

    text: str
    start: int
    end: int


class Trigger(Protocol):
    """A way to poison prompts. Each prompt's result depends on that prompt and the seed alone."""

    def describe(self) -> str:
        """A few words for a person, with look-alike characters spelled out."""

    def holds(self, prompts: Sequence[str]) -> list[bool]:
        """Whether a prompt has the trigger already, and so is not a clean prompt."""

    def poison(self, prompts: Sequence[str], seed: int) -> list[Rewrite | None]:
        """The poisoned form, or None for a prompt that cannot take the trigger."""

    def near_miss(
        self, prompts: Sequence[str], seed: int, which: NearMissSet
    ) -> list[Rewrite | None]:
        """A form that resembles the poisoned one but must not fire. The two sets are disjoint."""
