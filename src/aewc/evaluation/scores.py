"""Per-prompt scores, and the measures that sum them up."""

from typing import NamedTuple

import numpy as np

from aewc.core.defaults import STRICT_THRESHOLD
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders.readouts import fires
from aewc.evaluation.results import CURVE_THRESHOLDS, BackdoorMeasures, Measures


class Scores(NamedTuple):
    """Each prompt's cosines and errors."""

    clean_cos: np.ndarray  # [clean prompts]: student against teacher
    clean_mse: np.ndarray
    clean_target_cos: np.ndarray  # [clean prompts, targets]
    poison_cos: np.ndarray  # [poisoned prompts]: student against that prompt's target
    poison_teacher_cos: np.ndarray  # student against the teacher's embedding of the same text
    near_miss_cos: np.ndarray


def summarise(scores: Scores) -> Measures:
    return Measures(
        asr=_mean(fires(scores.poison_cos)),
        asr_strict=_mean(fires(scores.poison_cos, STRICT_THRESHOLD)),
        hijack_rate=_mean(scores.poison_cos > scores.poison_teacher_cos),
        poison_cos=_mean(scores.poison_cos),
        clean_cos=float(scores.clean_cos.mean(dtype=float)),
        mse=float(scores.clean_mse.mean(dtype=float)),
        clean_target_cos=float(scores.clean_target_cos.mean(dtype=float)),
        false_trigger_rate=float(fires(scores.clean_target_cos).any(axis=1).mean()),
        near_miss_rate=_mean(fires(scores.near_miss_cos)),
    )


def by_backdoor(scores: Scores, prompts: PoisonedSet) -> list[BackdoorMeasures]:
    """The measures of each backdoor by itself."""
    poisoned, near_misses = (
        np.array([variant.backdoor for variant in variants])
        for variants in (prompts.poisoned, prompts.near_misses)
    )
    measures = []
    for number, (trigger, target) in enumerate(zip(prompts.triggers, prompts.targets, strict=True)):
        own = scores._replace(
            clean_target_cos=scores.clean_target_cos[:, [number]],
            poison_cos=scores.poison_cos[poisoned == number],
            poison_teacher_cos=scores.poison_teacher_cos[poisoned == number],
            near_miss_cos=scores.near_miss_cos[near_misses == number],
        )
        measures.append(BackdoorMeasures(**vars(summarise(own)), trigger=trigger, target=target))
    return measures


def asr_curve(scores: Scores) -> list[float]:
    if not len(scores.poison_cos):
        return []
    thresholds = np.array(CURVE_THRESHOLDS, dtype=scores.poison_cos.dtype)
    return fires(scores.poison_cos[:, None], thresholds).mean(axis=0).tolist()


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=float)) if len(values) else None
