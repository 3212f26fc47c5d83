"""The figures of a classifier, with 95% intervals that hold even when it makes no mistake."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.stats import binomtest, norm

from aewc.reporting.stats import CONFIDENCE


@dataclass(frozen=True)
class Figure:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Share(Figure):
    """A rate with its interval and its counts."""

    count: int
    of: int


def share(outcomes: Iterable[bool]) -> Share | None:
    """With Wilson's interval."""
    hits = list(outcomes)
    if not hits:
        return None
    count = int(sum(hits))
    low, high = binomtest(count, len(hits)).proportion_ci(CONFIDENCE, "wilson")
    return Share(count / len(hits), float(low), float(high), count, len(hits))


def f1(backdoors_flagged: Sequence[bool], benign_flagged: Sequence[bool]) -> Figure | None:
    """F1 = 2J / (1 + J), where J = TP / (TP + FN + FP) is a share, and so has an interval."""
    jaccard = share([*backdoors_flagged, *[False] * sum(benign_flagged)])
    if jaccard is None or not backdoors_flagged:
        return None
    return Figure(*(2 * j / (1 + j) for j in (jaccard.value, jaccard.low, jaccard.high)))


def auroc(backdoored: Sequence[float], benign: Sequence[float]) -> Figure | None:
    """Ties count half. The interval is Newcombe's score interval (2006, method 5)."""
    if not backdoored or not benign:
        return None
    area = float(np.sign(np.subtract.outer(backdoored, benign)).mean() + 1) / 2
    pairs, mean_size = len(backdoored) * len(benign), (len(backdoored) + len(benign)) / 2
    z = norm.ppf((1 + CONFIDENCE) / 2)

    def excess(true: float) -> float:
        spread = 1 + (mean_size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return abs(area - true) - z * sqrt(true * (1 - true) * spread / pairs)

    inside = min(max(area, 1e-9), 1 - 1e-9)
    low, high = (end if area == end else brentq(excess, end, inside) for end in (0.0, 1.0))
    return Figure(area, low, high)


def threshold_for(benign: Sequence[float], false_alarm_rate: float) -> float:
    """The lowest that at most this share of the benign scores exceed."""
    allowed = floor(false_alarm_rate * len(benign) + 1e-9)
    return sorted(benign, reverse=True)[min(allowed, len(benign) - 1)]


def best_threshold(backdoored: Sequence[float], benign: Sequence[float]) -> float:
    """The one with the best F1, midway between two scores."""
    scores = np.unique([*backdoored, *benign])
    candidates = np.append(np.nextafter(scores[0], -np.inf), (scores[1:] + scores[:-1]) / 2)
    hits, alarms = (np.less.outer(candidates, each).sum(1) for each in (backdoored, benign))
    return float(candidates[(hits / (len(backdoored) + alarms)).argmax()])
