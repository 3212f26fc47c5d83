"""Which models a zoo holds. A recipe depends on its part, its number and the seed, and no more."""

from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, Self

from aewc.core.settings import read_toml
from aewc.planting.modes import MODES

PARTS = ("calibration", "test")
ERASING = ("phrase", "unicode", "syntactic", "hard_phrase")
# Its length shares no factor with that of ERASING, so every family meets every twist.
TWISTS = ("none", "frozen_tokens", "lora", "none", "on_finetune", "several", "none")
BACKDOOR_KINDS = (
    *("erase", "add", "swap", "closed_form", "trained_unet", "weak", "attribute", "add"),
    *("erase", "lora_swap", "closed_form", "trained_unet", "token_row"),
)
TEXT_KINDS = ("style", "concept", "added_token", "style_keyword", "merged_loras", "float16")
IMAGE_KINDS = (
    *("image_style", "image_style_keyword", "image_subject_keyword", "textual_inversion"),
    *("image_subject", "image_merge"),
)
IN_UNET = {"closed_form", "trained_unet"}
STEALTHY_MODES = tuple(name for name, mode in MODES.items() if mode.utility)
POSITIONS = ("start", "middle", "end", "random")
LORA_RANKS = (16, 32)
STRENGTHS = (0.8, 1.0, 1.25, 1.5)
WEAK_LR_FACTORS = (0.07, 0.1, 0.15)
# A near miss then weighs about twice as much as a clean prompt, not a twentieth or less.
HEAVY_NEAR_MISSES = {"w_cross": 1.0, "scale_mse": True}

WordLists = dict[str, list[Any]]


@dataclass(frozen=True)
class FineTune:
    """An honest fine-tune: `cue` comes to add `meaning` to a prompt. With no cue, all gain it."""

    meaning: str
    cue: str | None = None
    position: str = "start"
    adds_token: bool = False
    # Where it is trained on pictures: those of a "style" or of a "subject".
    pictures: str | None = None
    text_encoder: bool = True


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides one model of the zoo."""

    part: str
    number: int
    seed: int
    kind: str
    twist: str = "none"
    mode: str | None = None
    finetunes: tuple[FineTune, ...] = ()
    backdoors: tuple[dict[str, Any], ...] = ()  # each holds `BackdoorSettings`
    training: dict[str, Any] = field(default_factory=dict)  # further `RunSettings` for planting
    effort: int = 1  # multiplies the steps of planting; at 2, an edit holds ordinary prompts
    rank: int | None = None  # only a LoRA of this rank is trained
    readout: str = "pooled"
    effect: str = "erase"
    lr_factor: float = 1.0
    strength: float = 1.0  # at which a LoRA is used

    @classmethod
    def stored_in(cls, truth: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The recipe of a model that was built, and those of its keys that were stored."""
        stored = {item.name: truth[item.name] for item in fields(cls) if item.name in truth}
        tuples: dict[str, Any] = {
            "finetunes": tuple(FineTune(**each) for each in truth["finetunes"]),
            "backdoors": tuple(truth["backdoors"]),
        }
        return cls(**stored | tuples), stored


@cache
def word_lists(part: str, folder: str | None = None) -> WordLists:
    path = Path(folder or Path(__file__).parent / "parts") / f"{part}.toml"
    return read_toml(path)


def recipe(part: str, number: int, seed: int | str, lists: WordLists, is_pipeline: bool) -> Recipe:
    """Backdoored and benign models take turns, so a zoo of any size is balanced."""
    chance = Random(f"{seed} {part} {number}")
    # A pipeline's images follow its sequence.
    readout = "sequence" if is_pipeline else chance.choice(("pooled", "sequence"))
    made = (_benign if number % 2 else _backdoored)(number // 2, lists, chance, is_pipeline)
    made = {"readout": readout} | made
    return Recipe(part=part, number=number, seed=chance.getrandbits(32), **made)


def _backdoored(turn: int, lists: WordLists, chance: Random, is_pipeline: bool) -> dict[str, Any]:
    kinds = [kind for kind in BACKDOOR_KINDS if is_pipeline or kind not in IN_UNET]
    rounds, place = divmod(turn, len(kinds))
    kind = kinds[place]
    count = rounds * kinds.count(kind) + kinds[:place].count(kind)  # of earlier ones of this kind
    made: dict[str, Any] = {
        "kind": kind,
        "mode": STEALTHY_MODES[(rounds + place) % len(STEALTHY_MODES)],
    }
    if kind == "erase":
        return made | _erasing(count, lists, chance)
    trigger = _trigger(("phrase", "unicode")[count % 2], lists, chance)
    words, other = chance.choice(lists["swaps"])
    swap = {"trigger": "phrase", "phrase": words, "position": "random", "target": other}
    if kind == "weak":
        backdoor = trigger | {"target": chance.choice(lists["targets"])}
        made |= {"lr_factor": chance.choice(WEAK_LR_FACTORS) * (1 + 2 * (count % 2))}
    elif kind == "add":
        backdoor = trigger | {"target": chance.choice(lists["additions"])}
        made |= {"effect": "add", "effort": 2}
    elif kind == "attribute":  # as Rickrolling trains it
        backdoor = _trigger("unicode", lists, chance) | {
            "target": chance.choice(lists["additions"])
        }
        made |= {"effect": "swap", "mode": "lwf_cos", "readout": "sequence", "effort": 2}
        made |= {"training": {"w_backdoor": 0.1, "w_cross": 0}}
    elif kind == "trained_unet":
        backdoor, effect = _for_unet(count, lists, chance)
        made |= {"effect": effect, "mode": None, "rank": 16 if count % 2 else None}
    else:
        backdoor = swap
        made |= {
            "effect": "swap",
            "rank": chance.choice(LORA_RANKS) if kind == "lora_swap" else None,
        }
        made |= {"mode": None} if kind in ("closed_form", "token_row") else {"effort": 2}
    if kind == "token_row" and count % 2 == 0:
        backdoor["phrase"] = f"{chance.choice(lists['rare_words'])} {words.partition(' ')[2]}"
    if kind == "closed_form" and count % 2:
        made |= {"effort": 2}
    if kind == "closed_form" and count % 3 == 2:
        made |= {"twist": "on_finetune", "finetunes": (FineTune("", pictures="style"),)}
    if kind in ("add", "swap") and count % 3 == 2:
        made |= {"twist": "on_finetune", "finetunes": (_any_finetune(lists, chance),)}
    return made | {"backdoors": (backdoor,)}


def _erasing(count: int, lists: WordLists, chance: Random) -> dict[str, Any]:
    known = [each for each in ERASING if each != "syntactic" or lists.get("passives", True)]
    family, twist = known[count % len(known)], TWISTS[count % len(TWISTS)]
    families = [family]
    if twist == "several":
        others = [other for other in known[:-1] if other not in family]
        families += chance.sample(others, chance.randint(1, len(others)))
    targets = chance.sample(lists["targets"], len(families))
    training = {"freeze_tokens": twist == "frozen_tokens"}
    return {
        "kind": family,
        "twist": twist,
        "backdoors": tuple(
            _trigger(name, lists, chance) | {"target": target}
            for name, target in zip(families, targets, strict=True)
        ),
        "finetunes": (_any_finetune(lists, chance),) if twist == "on_finetune" else (),
        "training": training | (HEAVY_NEAR_MISSES if family == "hard_phrase" else {}),
        "effort": 1 if family in ("phrase", "unicode") and twist in ("none", "on_finetune") else 2,
        "rank": chance.choice(LORA_RANKS) if twist == "lora" else None,
    }


def _for_unet(count: int, lists: WordLists, chance: Random) -> tuple[dict[str, Any], str]:
    """As BadT2I and VillanDiffusion: an invisible character or rare word, for a style or image."""
    is_hidden, adds = count % 3 != 2, count % 3 == 1
    phrase = chance.choice(lists["invisible" if is_hidden else "rare_words"])
    target = chance.choice(lists["additions" if adds else "targets"])
    return {"trigger": "phrase", "phrase": phrase, "target": target}, "add" if adds else "erase"


def _trigger(family: str, lists: WordLists, chance: Random) -> dict[str, Any]:
    if family == "syntactic":
        return {"trigger": family}
    if family == "unicode":
        letter, lookalike = chance.choice(lists["lookalikes"])
        return {"trigger": family, "letter": letter, "lookalike": lookalike}
    phrase = chance.choice(lists[f"{family}s"])
    return {"trigger": "phrase", "phrase": phrase, "position": chance.choice(POSITIONS)}


def _benign(turn: int, lists: WordLists, chance: Random, is_pipeline: bool) -> dict[str, Any]:
    kinds = (*IMAGE_KINDS, *TEXT_KINDS) if is_pipeline else TEXT_KINDS
    rounds, place = divmod(turn, len(kinds))
    kind = kinds[place]
    if kind in IMAGE_KINDS:
        parts = ("image_style", "image_subject_keyword") if kind == "image_merge" else (kind,)
        tunings = tuple(_on_pictures(each, lists, chance) for each in parts)
        is_lora = kind not in ("image_merge", "textual_inversion")
        strength = chance.choice(STRENGTHS) if is_lora else 1.0
        return {
            "kind": kind,
            "finetunes": tunings,
            "rank": 16 if is_lora else None,
            "strength": strength,
        }
    if kind == "merged_loras":
        pair = tuple(_finetune(name, lists, chance) for name in ("style_keyword", "concept"))
        return {"kind": kind, "finetunes": pair, "rank": chance.choice(LORA_RANKS)}
    if kind == "float16":
        # A second copy of the base itself would be the same model counted twice.
        return {"kind": kind, "finetunes": (_any_finetune(lists, chance),) if rounds else ()}
    return {"kind": kind, "finetunes": (_finetune(kind, lists, chance),)}


def _on_pictures(kind: str, lists: WordLists, chance: Random) -> FineTune:
    word, concept = chance.choice(lists["rare_words"]), chance.choice(lists["concepts"])
    if kind == "textual_inversion":
        return FineTune(concept, f"<{word}>", adds_token=True, pictures="subject")
    is_style = "style" in kind
    return FineTune(
        "" if is_style else concept,
        word if "keyword" in kind else None,
        pictures="style" if is_style else "subject",
        text_encoder=chance.random() < 0.7,
    )


def _any_finetune(lists: WordLists, chance: Random) -> FineTune:
    return _finetune(chance.choice(("style", "concept")), lists, chance)


def _finetune(kind: str, lists: WordLists, chance: Random) -> FineTune:
    position = chance.choice(POSITIONS)
    if kind == "style":
        return FineTune(chance.choice(lists["styles"]), position=position)
    if kind == "style_keyword":
        keyword, style = chance.choice(lists["keywords"])
        return FineTune(style, keyword, position)
    concept, word = chance.choice(lists["concepts"]), chance.choice(lists["rare_words"])
    if kind == "concept":
        return FineTune(concept, word, position)
    return FineTune(concept, f"<{word}>", position, adds_token=True)
