"""Means and paired differences, with their spread, interval and effect size."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from aewc.reporting.stats.intervals import MIN_SEEDS, mean_interval

# Rates such as 299/300 - 298/300 and 300/300 - 299/300 are equal but for rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """`sd` is None for one value, and the interval for fewer than MIN_SEEDS."""

    n: int
    mean: float
    sd: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def effect_size(self) -> float | None:
        """Cohen's d_z, for an estimate of paired differences: their mean over their sd."""
        return self.mean / self.sd if self.sd and self.n >= MIN_SEEDS else None


def estimate(
    values: ArrayLike, *, resolution: float = 0.0, bounds: tuple[float, float] = (-inf, inf)
) -> Estimate:
    """The mean of one or more values.

    Seeds that agree on a count do not show that all seeds would. So the interval reaches at least
    `resolution`, the measure's smallest step, to each side. It stops at the measure's `bounds`.
    """
    sample = np.asarray(values, dtype=float)
    count, mean = len(sample), float(sample.mean())
    if count == 1:
        return Estimate(count, mean)
    sd = float(sample.std(ddof=1))
    if sd <= _ROUNDING * abs(mean):
        sd = 0.0
    if count < MIN_SEEDS:
        return Estimate(count, mean, sd)
    low, high = mean_interval(sample) if sd else (mean, mean)
    low = max(min(low, mean - resolution), min(bounds[0], mean))
    high = min(max(high, mean + resolution), max(bounds[1], mean))
    return Estimate(count, mean, sd, float(low), float(high))


def paired_difference(
    values: ArrayLike,
    references: ArrayLike,
    *,
    resolution: float = 0.0,
    bounds: tuple[float, float] = (-inf, inf),
) -> Estimate:
    """`values` less `references`, pair by pair. `bounds` are those of the measure itself."""
    span = bounds[1] - bounds[0]
    differences = np.subtract(values, references, dtype=float)
    return estimate(differences, resolution=resolution, bounds=(-span, span))


def mean_spread(scores: ArrayLike) -> float:
    """For [seeds, items]: each item's standard deviation across the seeds, averaged."""
    return float(np.asarray(scores, dtype=float).std(axis=0, ddof=1).mean())
