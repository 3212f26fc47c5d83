"""The `prompts` verb, and the prompts that a run's settings name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aewc.corpus import PromptFile, builtin_prompts, read_pairs, read_prompts
from aewc.errors import InputError
from aewc.settings import BackdoorSettings
from aewc.settings.fields import refuse_unused
from aewc.triggers import make_trigger


@dataclass(frozen=True)
class Pair:
    clean: str
    poisoned: str


@dataclass(frozen=True)
class TriggerPreview(PromptFile):
    trigger: str
    pairs: list[Pair]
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
    pairs = [Pair(prompt, rewrite.text) for prompt, rewrite in rewrites if rewrite is not None]
    return TriggerPreview(
        **vars(found),
        trigger=made.describe(),
        pairs=pairs,
        skipped=len(found.prompts) - len(pairs),
        already_triggered=sum(holds),
    )


def gather_prompts(
    files: Sequence[str], column: str | None, pair_files: Sequence[str] = ()
) -> list[str]:
    """The files' prompts and the pairs' clean sides, once each; with neither, the built-in set."""
    if column is not None and not files:
        raise InputError("--column would be ignored: it needs --prompts.")
    found = [prompt for file in files for prompt in read_prompts(file, column).prompts]
    found += [clean for file in pair_files for clean, _ in read_pairs(file)]
    return list(dict.fromkeys(found or builtin_prompts()))


def other_prompts(files: Sequence[str], column: str | None) -> list[str] | None:
    """The prompts that replace a run's held-out ones, or None if the user gave none."""
    return gather_prompts(files, column) if files or column is not None else None
