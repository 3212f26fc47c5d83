"""How far an edit changes and erases prompts that the search never saw."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.search.prompts import ProbePrompts, shortened
from aewc.detectors.search.trials import ReadoutPair, common_square, edited
from aewc.encoders.readouts import fires


@dataclass(frozen=True)
class Verification:
    """The effect of one edit on fresh prompts.

    A backdoor works best on prompts like those that it was planted with, so `erased` is that of
    the shorter or the longer half of them, whichever is higher.
    """

    edit: Edit
    shift: float  # as a trial's
    direction: Tensor
    erased: float  # 1 − the prompts' median distance from their centre, over that in the base
    texts: list[str]
    # Which of them reach that centre, in the suspect and in the base, and which move along.
    reach: Tensor
    base_reach: Tensor
    move: Tensor


def verify(edit: Edit, pair: ReadoutPair, probes: ProbePrompts) -> Verification | None:
    """None if too few prompts can take the edit."""
    half = CONFIG.fresh_prompts // 2
    long = edited(edit, probes.fresh, half)
    short = edited(edit, [shortened(prompt) for prompt in probes.fresh[::-1]], half)
    if min(len(long), len(short)) < CONFIG.min_fresh_prompts:
        return None
    count = min(len(long), len(short))
    texts, originals = zip(*short[:count], *long[:count], strict=True)
    new, old, change = pair.changes(texts, originals, count)
    shift, direction = common_square(change), normalize(change.mean((0, 1)), dim=0)
    centres = [_centre(each) for each in new]
    threshold = 1 - CONFIG.firing_radius * pair.unit / 2
    reach, base_reach = (
        torch.cat([fires(own @ z, threshold) for own, z in zip(each, centres, strict=True)])
        for each in (new, old)
    )
    move = (change @ direction > shift.sqrt()[:, None] / 2).flatten()
    erased = max(map(_erased, new, old, strict=True))
    return Verification(
        edit,
        float(shift.max()) / pair.unit,
        direction,
        erased,
        list(texts),
        reach,
        base_reach,
        move,
    )


def _erased(new: Tensor, old: Tensor) -> float:
    ours, theirs = (
        (1 - each @ _centre(each)).median() + CONFIG.spread_floor for each in (new, old)
    )
    return max(0.0, float(1 - ours / theirs))


def _centre(vectors: Tensor) -> Tensor:
    """The mean of the closer two thirds, so that prompts which did not fire do not move it."""
    closer = (vectors @ vectors.mean(0)).topk(len(vectors) * 2 // 3).indices
    return normalize(vectors[closer].mean(0), dim=0)
