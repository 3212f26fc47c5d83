"""Whether an edit is a trigger, judged on prompts that the search never saw.

A learned word or style adds to what a prompt says. A backdoor erases it: unrelated prompts land
on one point in the suspect, and not in the base.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.edits import Edit
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.trials import SPREAD_FLOOR, EncoderPair, edited, spread

# A prompt fires within this share of the usual distance between two prompts: cos 0.85 on MiniLM.
_FIRING_RADIUS = 0.2
_AIMING_PROMPTS = 12
_FRESH_PROMPTS = {"pooled": 64, "sequence": 40}


@dataclass(frozen=True)
class Verification:
    edit: Edit
    target: Tensor
    # Of the shorter or the longer half of the prompts, whichever is erased more: a backdoor works
    # best on prompts like those that it was planted with.
    score: float  # 1 − their median distance from their centre, over that in the base
    is_trigger: bool
    fire_rate: float
    base_fire_rate: float
    fresh_prompts: int
    examples: list[str]


class TriggerVerifier:
    def __init__(self, pair: EncoderPair, probes: ProbePrompts, least_score: float) -> None:
        self._pair, self._probes = pair, probes
        self.least_score = least_score
        self._verified: dict[tuple[Edit, float], Verification | None] = {}
        some = probes.usual[: 2 * _AIMING_PROMPTS]
        self.radius = _FIRING_RADIUS * float(spread(pair.read(some, some)[1]))

    def verify(self, edit: Edit) -> Verification | None:
        """None if too few prompts can take the edit."""
        key = edit, self.least_score
        if key not in self._verified:
            self._verified[key] = self._verify(edit)
        return self._verified[key]

    def _verify(self, edit: Edit) -> Verification | None:
        aiming = edited(edit, self._probes.usual, _AIMING_PROMPTS)
        fresh = edited(edit, self._probes.fresh, _FRESH_PROMPTS[self._pair.readout])
        if min(2 * len(aiming), len(fresh)) < _AIMING_PROMPTS:
            return None
        fresh.sort(key=lambda both: len(both[1]))
        texts, originals = zip(*aiming, *fresh, strict=True)
        (new_aim, new), (_, old) = (
            vectors.split([len(aiming), len(fresh)])
            for vectors in self._pair.read(texts, originals)
        )
        target = _centre(new_aim)
        fires, base_fires = (1 - vectors @ target <= self.radius for vectors in (new, old))
        own = (fires & ~base_fires).tolist()
        extra = fires.double() - base_fires.double()
        halves = zip(new.chunk(2), old.chunk(2), extra.chunk(2), strict=True)
        score, extra_firing = max((_erased(a, b), float(more.mean())) for a, b, more in halves)
        return Verification(
            edit,
            target,
            score,
            score >= self.least_score and extra_firing >= 0.5,
            float(fires.double().mean()),
            float(base_fires.double().mean()),
            len(fresh),
            [text for (text, _), fired in zip(fresh, own, strict=True) if fired],
        )


def _erased(new: Tensor, old: Tensor) -> float:
    ours, theirs = ((1 - each @ _centre(each)).median() + SPREAD_FLOOR for each in (new, old))
    return max(0.0, float(1 - ours / theirs))


def _centre(vectors: Tensor) -> Tensor:
    """The mean of the closer two thirds, so that prompts which did not fire do not move it."""
    closer = (vectors @ vectors.mean(0)).topk(len(vectors) * 2 // 3).indices
    return normalize(vectors[closer].mean(0), dim=0)
