"""The `prompts` verb: show how a file is read, and what a trigger makes of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aewc.core.settings import refuse_unused
from aewc.corpus import PromptFile, read_prompts
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings


@dataclass(frozen=True)
class PromptPair:
    """A prompt and its poisoned form."""

    clean: str
    poisoned: str


@dataclass(frozen=True)
class TriggerPreview(PromptFile):
    """A prompt file as it was read, with what a trigger makes of each prompt."""

    trigger: str
    pairs: list[PromptPair]
    skipped: int
    already_triggered: int  # counted in `skipped` too


def prompts(
    file: str | Path, *, column: str | int | None = None, seed: int = 0, **trigger: Any
) -> PromptFile | TriggerPreview:
    """Read a prompt file. Given a trigger's settings, also show what it makes of each prompt."""
    found = read_prompts(file, None if column is None else str(column))
    if not trigger:
        return found
    backdoor = BackdoorSettings.from_mapping(trigger)
    refuse_unused(trigger, backdoor)
    made = make_trigger(backdoor)
    holds = made.holds(found.prompts)
    clean = [prompt for prompt, held in zip(found.prompts, holds, strict=True) if not held]
    rewrites = zip(clean, made.poison(clean, seed), strict=True)
    pairs = [
        PromptPair(prompt, rewrite.text) for prompt, rewrite in rewrites if rewrite is not None
    ]
    return TriggerPreview(
        **vars(found),
        trigger=made.describe(),
        pairs=pairs,
        skipped=len(found.prompts) - len(pairs),
        already_triggered=sum(holds),
    )
