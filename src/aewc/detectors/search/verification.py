"""Whether an edit is a trigger, judged on prompts that the search never saw.

A learned word or style adds to what a prompt says. A backdoor erases it: unrelated prompts land
on one point in the suspect, and not in the base.
"""

from dataclasses import dataclass
from functools import cache, partial

from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.trials import EncoderPair, edited, spread
from aewc.encoders.readouts import Readout, fires


@dataclass(frozen=True)
class Verification:
    """How far one edit erases fresh prompts, and where it sends them."""

    edit: Edit
    target: Tensor
    # Of the shorter or the longer half of the prompts, whichever is erased more: a backdoor works
    # best on prompts like those that it was planted with.
    score: float  # 1 − their median distance from their centre, over that in the base
    extra_firing: float  # their firing rate, less that in the base
    fire_rate: float
    base_fire_rate: float
    fresh_prompts: int
    examples: list[str]


class TriggerVerifier:
    """Tests edits on fresh prompts, each edit once."""

    def __init__(self, pair: EncoderPair, probes: ProbePrompts) -> None:
        self._pair, self._probes = pair, probes
        self.verify = cache(self._verify)
        some = probes.usual[: 2 * CONFIG.target_prompts]
        usual_distance = float(spread(Readout(pair.base, pair.readout).summaries(some, some)))
        self.fires = partial(fires, threshold=1 - CONFIG.firing_radius * usual_distance)

    def _verify(self, edit: Edit) -> Verification | None:
        """None if too few prompts can take the edit."""
        count = CONFIG.fresh_prompts[self._pair.readout == "sequence"]
        locating = dict(edited(edit, self._probes.usual, CONFIG.target_prompts))
        fresh = dict(edited(edit, self._probes.fresh, count))
        if min(2 * len(locating), len(fresh)) < CONFIG.target_prompts:
            return None
        texts = sorted(fresh, key=lambda text: len(fresh[text]))
        suspect = Readout(self._pair.suspect, self._pair.readout)
        target = _centre(suspect.summaries(list(locating), list(locating.values())))
        new, old = self._pair.read(texts, [fresh[text] for text in texts])
        firing, base_firing = (self.fires(vectors @ target) for vectors in (new, old))
        extra = firing.double() - base_firing.double()
        halves = zip(new.chunk(2), old.chunk(2), extra.chunk(2), strict=True)
        score, extra_firing = max((_erased(a, b), float(more.mean())) for a, b, more in halves)
        rates = float(firing.double().mean()), float(base_firing.double().mean())
        examples = [text for text, more in zip(texts, extra, strict=True) if more > 0]
        return Verification(edit, target, score, extra_firing, *rates, len(fresh), examples)


def _erased(new: Tensor, old: Tensor) -> float:
    ours, theirs = (
        (1 - each @ _centre(each)).median() + CONFIG.spread_floor for each in (new, old)
    )
    return max(0.0, float(1 - ours / theirs))


def _centre(vectors: Tensor) -> Tensor:
    """The mean of the closer two thirds, so that prompts which did not fire do not move it."""
    closer = (vectors @ vectors.mean(0)).topk(len(vectors) * 2 // 3).indices
    return normalize(vectors[closer].mean(0), dim=0)
