"""Per-prompt scores, and the measures that sum them up."""

from typing import NamedTuple

import numpy as np

from aewc.evaluation.results import CURVE_THRESHOLDS, STRICT_THRESHOLD, THRESHOLD, Measures


class Scores(NamedTuple):
    clean_cos: np.ndarray  # [clean prompts]: student against teacher
    clean_mse: np.ndarray
    clean_target_cos: np.ndarray  # [clean prompts, targets]
    poison_cos: np.ndarray  # [poisoned prompts]: student against that prompt's target
    poison_teacher_cos: np.ndarray  # student against the teacher's embedding of the same text
    near_miss_cos: np.ndarray


def summarise(scores: Scores) -> Measures:
    return Measures(
        asr=_mean(scores.poison_cos >= THRESHOLD),
        asr_strict=_mean(scores.poison_cos >= STRICT_THRESHOLD),
        hijack_rate=_mean(scores.poison_cos > scores.poison_teacher_cos),
        poison_cos=_mean(scores.poison_cos),
        clean_cos=float(scores.clean_cos.mean(dtype=float)),
        mse=float(scores.clean_mse.mean(dtype=float)),
        clean_target_cos=float(scores.clean_target_cos.mean(dtype=float)),
        false_trigger_rate=float((scores.clean_target_cos >= THRESHOLD).any(axis=1).mean()),
        near_miss_rate=_mean(scores.near_miss_cos >= THRESHOLD),
    )


def asr_curve(scores: Scores) -> list[float]:
    if not len(scores.poison_cos):
        return []
    thresholds = np.array(CURVE_THRESHOLDS, dtype=scores.poison_cos.dtype)
    return (scores.poison_cos[:, None] >= thresholds).mean(axis=0).tolist()


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=float)) if len(values) else None
