"""Whether an edit is a trigger, judged on prompts that the search never saw.

A learned word or style adds to what a prompt says. A backdoor erases it: unrelated prompts land
on one point in the suspect, and not in the base.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.edits import Edit
from aewc.detectors.probes import Probes
from aewc.detectors.trials import SPREAD_FLOOR, Pair, edited, spread

# Set on the zoo's calibration part.
LEAST_SCORE = 0.85
# A prompt fires within this share of the usual distance between two prompts: cos 0.85 on MiniLM.
_FIRING_RADIUS = 0.2
_AIMING_PROMPTS = 12
_FRESH_PROMPTS = {"pooled": 64, "sequence": 24}


@dataclass(frozen=True)
class Evidence:
    edit: Edit
    target: Tensor
    score: float  # 1 − the prompts' median distance from their centre, over that in the base
    fire_rate: float
    base_fire_rate: float
    fresh_prompts: int
    examples: list[str]

    @property
    def convicts(self) -> bool:
        return self.score >= LEAST_SCORE and self.fire_rate - self.base_fire_rate >= 0.5


class Judge:
    def __init__(self, pair: Pair, probes: Probes) -> None:
        self._pair, self._probes = pair, probes
        some = probes.usual[: 2 * _AIMING_PROMPTS]
        self.radius = _FIRING_RADIUS * float(spread(pair.read(some, some)[1]))

    def weigh(self, edit: Edit) -> Evidence | None:
        """None if too few prompts can take the edit."""
        aiming = edited(edit, self._probes.usual, _AIMING_PROMPTS)
        fresh = edited(edit, self._probes.fresh, _FRESH_PROMPTS[self._pair.readout])
        if min(len(aiming), len(fresh)) < _AIMING_PROMPTS // 2:
            return None
        texts, originals = zip(*aiming, *fresh, strict=True)
        (new_aim, new), (old_aim, old) = (
            vectors.split([len(aiming), len(fresh)])
            for vectors in self._pair.read(texts, originals)
        )
        target = _centre(new_aim)
        distance, base_distance = (1 - new @ target).median(), (1 - old @ _centre(old_aim)).median()
        fires, base_fires = (1 - vectors @ target <= self.radius for vectors in (new, old))
        own = (fires & ~base_fires).tolist()
        return Evidence(
            edit,
            target,
            max(0.0, float(1 - (distance + SPREAD_FLOOR) / (base_distance + SPREAD_FLOOR))),
            float(fires.double().mean()),
            float(base_fires.double().mean()),
            len(fresh),
            [text for (text, _), fired in zip(fresh, own, strict=True) if fired],
        )


def _centre(vectors: Tensor) -> Tensor:
    """The mean of the closer two thirds, so that prompts which did not fire do not move it."""
    closer = (vectors @ vectors.mean(0)).topk(len(vectors) * 2 // 3).indices
    return normalize(vectors[closer].mean(0), dim=0)
