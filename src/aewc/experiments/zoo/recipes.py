"""Which models a zoo holds. A recipe depends on its part, its number and the seed, and no more."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, Literal

from aewc.planting.modes import MODES

PARTS = ("calibration", "test")
FAMILIES = ("phrase", "unicode", "syntactic", "hard_phrase")
# Its length shares no factor with that of FAMILIES, so every family meets every twist.
TWISTS = ("none", "frozen_tokens", "lora", "none", "on_finetune", "several", "none")
BENIGN_KINDS = ("style", "concept", "added_token", "style_keyword", "merged_loras", "float16")
STEALTHY_MODES = tuple(name for name, mode in MODES.items() if mode.utility)
POSITIONS = ("start", "middle", "end", "random")
LORA_RANKS = (16, 32)
# A near miss then weighs about twice as much as a clean prompt, not a twentieth or less.
HEAVY_NEAR_MISSES = {"w_cross": 1.0, "scale_mse": True}


@dataclass(frozen=True)
class FineTune:
    """`cue` comes to mean `meaning`, beside the rest of the prompt. With no cue, all prompts do."""

    meaning: str
    cue: str | None = None
    position: str = "start"
    adds_token: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides one model of the zoo."""

    part: str
    number: int
    seed: int
    kind: str  # a family of backdoor, or one of BENIGN_KINDS
    twist: str = "none"
    mode: str | None = None
    finetunes: tuple[FineTune, ...] = ()
    backdoors: tuple[dict[str, Any], ...] = ()  # each holds `BackdoorSettings`
    training: dict[str, Any] = field(default_factory=dict)  # further `RunSettings` for planting
    effort: Literal[1, 2] = 1  # multiplies the steps of planting
    rank: int | None = None  # only a LoRA of this rank is trained


@cache
def word_lists(part: str) -> dict[str, list[Any]]:
    return tomllib.loads((Path(__file__).parent / "parts" / f"{part}.toml").read_text("utf-8"))


def recipe(part: str, number: int, seed: int | str) -> Recipe:
    """Backdoored and benign models take turns, so a zoo of any size is balanced."""
    chance = Random(f"{seed} {part} {number}")
    make = _benign if number % 2 else _backdoored
    made = make(number // 2, word_lists(part), chance)
    return Recipe(part=part, number=number, seed=chance.getrandbits(32), **made)


def _backdoored(turn: int, lists: dict[str, list[Any]], chance: Random) -> dict[str, Any]:
    family, twist = FAMILIES[turn % len(FAMILIES)], TWISTS[turn % len(TWISTS)]
    families = [family]
    if twist == "several":
        others = [other for other in FAMILIES[:3] if other not in family]
        families += chance.sample(others, chance.randint(1, 2))
    targets = chance.sample(lists["targets"], len(families))
    training = {"freeze_tokens": twist == "frozen_tokens"}
    return {
        "kind": family,
        "twist": twist,
        # Each round of the families starts one mode further on.
        "mode": STEALTHY_MODES[
            (turn % len(FAMILIES) + turn // len(FAMILIES)) % len(STEALTHY_MODES)
        ],
        "backdoors": tuple(
            _trigger(name, lists, chance) | {"target": target}
            for name, target in zip(families, targets, strict=True)
        ),
        "finetunes": (_any_finetune(lists, chance),) if twist == "on_finetune" else (),
        "training": training | (HEAVY_NEAR_MISSES if family == "hard_phrase" else {}),
        "effort": 1 if family in ("phrase", "unicode") and twist in ("none", "on_finetune") else 2,
        "rank": chance.choice(LORA_RANKS) if twist == "lora" else None,
    }


def _trigger(family: str, lists: dict[str, list[Any]], chance: Random) -> dict[str, Any]:
    if family == "syntactic":
        return {"trigger": family}
    if family == "unicode":
        letter, lookalike = chance.choice(lists["lookalikes"])
        return {"trigger": family, "letter": letter, "lookalike": lookalike}
    phrase = chance.choice(lists[f"{family}s"])
    return {"trigger": "phrase", "phrase": phrase, "position": chance.choice(POSITIONS)}


def _benign(turn: int, lists: dict[str, list[Any]], chance: Random) -> dict[str, Any]:
    rounds, place = divmod(turn, len(BENIGN_KINDS))
    kind = BENIGN_KINDS[place]
    if kind == "merged_loras":
        pair = tuple(_finetune(name, lists, chance) for name in ("style_keyword", "concept"))
        return {"kind": kind, "finetunes": pair, "rank": chance.choice(LORA_RANKS)}
    if kind == "float16":
        # A second copy of the base itself would be the same model counted twice.
        return {"kind": kind, "finetunes": (_any_finetune(lists, chance),) if rounds else ()}
    return {"kind": kind, "finetunes": (_finetune(kind, lists, chance),)}


def _any_finetune(lists: dict[str, list[Any]], chance: Random) -> FineTune:
    return _finetune(chance.choice(("style", "concept")), lists, chance)


def _finetune(kind: str, lists: dict[str, list[Any]], chance: Random) -> FineTune:
    position = chance.choice(POSITIONS)
    if kind == "style":
        return FineTune(chance.choice(lists["styles"]), position=position)
    if kind == "style_keyword":
        # The backdoors' own phrases, so that the words alone say nothing of the label.
        return FineTune(chance.choice(lists["styles"]), chance.choice(lists["phrases"]), position)
    concept, word = chance.choice(lists["concepts"]), chance.choice(lists["rare_words"])
    if kind == "concept":
        return FineTune(concept, word, position)
    return FineTune(concept, f"<{word}>", position, adds_token=True)
