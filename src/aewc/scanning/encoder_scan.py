"""The scan of one encoder in memory. The commands `scan`, `repair` and `zoo` all go through it."""

import math
from collections.abc import Sequence
from statistics import median

from aewc.corpus import builtin_prompts
from aewc.detectors import Detection, detect
from aewc.detectors.config import CONFIG
from aewc.detectors.protocol import SearchSettings
from aewc.encoders import Encoder
from aewc.scanning.doubts import Doubt, Reason
from aewc.scanning.results import SearchOutcome


def scan_encoder(
    suspect: Encoder,
    base: Encoder,
    prompts: Sequence[str],
    settings: SearchSettings,
    *,
    detector: str = "search",
    base_is_guessed: bool = False,
) -> SearchOutcome:
    """Check that `suspect` can be a fine-tune of `base`, and run a detector on the two."""
    change = _typical_change(suspect.without_lora(), base)
    too_far = Doubt(Reason.FAR_FROM_BASE, change)
    if change > CONFIG.max_weight_change:
        return SearchOutcome(Detection(score=0), [too_far], was_searched=False)
    detection = detect(suspect, base, prompts, detector=detector, settings=settings)
    doubts = [too_far] * (base_is_guessed and change > CONFIG.max_change_from_guess)
    prompts = prompts or builtin_prompts()
    some = prompts[:: math.ceil(len(prompts) / CONFIG.drift_prompts)]
    if (drift := detect(suspect, base, some, detector="drift").score) > CONFIG.max_drift:
        doubts.append(Doubt(Reason.PROMPTS_DRIFTED, 1 - drift))
    return SearchOutcome(detection, doubts)


def _typical_change(suspect: Encoder, base: Encoder) -> float:
    """The median of ‖ΔW‖ / ‖W‖ over the blocks' matrices."""
    pairs = zip(suspect.blocks.parameters(), base.blocks.parameters(), strict=True)
    return median(float((a - b).norm() / (b.norm() + 1e-12)) for a, b in pairs if b.ndim == 2)
