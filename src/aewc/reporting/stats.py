"""Statistics over seeds: means and paired differences with intervals, and Pareto fronts."""

from dataclasses import dataclass
from functools import cache
from math import inf

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

# Rates such as 299/300 - 298/300 and 300/300 - 299/300 are equal but for rounding.
_ROUNDING = 1e-12

CONFIDENCE = 0.95
MIN_SEEDS = 3

_TAIL = (1 - CONFIDENCE) / 2
_RESAMPLES = 4000
# A resample with less of the sample's variance than this holds one value, but for rounding.
_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Estimate:
    """A mean of `n` values. `sd` is None for one, and the interval for fewer than MIN_SEEDS."""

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
    reference_pairs: ArrayLike,
    *,
    resolution: float = 0.0,
    bounds: tuple[float, float] = (-inf, inf),
) -> Estimate:
    """`values` less `references`, pair by pair. `bounds` are those of the measure itself."""
    span = bounds[1] - bounds[0]
    differences = np.asarray(values, float) - np.asarray(reference_pairs, float)
    return estimate(differences, resolution=resolution, bounds=(-span, span))


def mean_spread(scores: ArrayLike) -> float:
    """For [seeds, items]: each item's standard deviation across the seeds, averaged."""
    return float(np.asarray(scores, dtype=float).std(axis=0, ddof=1).mean())


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """An interval for the mean of values that vary, which keeps its coverage at 3 to 10 seeds.

    The percentile bootstrap cannot leave the sample's range, so at 3 seeds it covers at most 75%.
    Here each end is the further of Student's t, which is exact for normal data, and the studentised
    bootstrap, which follows skew.
    """
    count, mean, sd = len(values), values.mean(), values.std(ddof=1)
    student = stdtrit(count - 1, 1 - _TAIL)
    lowest, highest = _bootstrap_t(np.sort(values - mean) / sd)
    error = sd / np.sqrt(count)
    return mean - max(student, highest) * error, mean - min(-student, lowest) * error


def _bootstrap_t(standard: np.ndarray) -> tuple[float, float]:
    """The tail quantiles of t over resamples of values with mean 0 and variance 1."""
    count = len(standard)
    shares = _resample_shares(count)
    means = shares @ standard
    variances = shares @ standard**2 - means**2
    varied = variances > _NO_VARIANCE
    if not varied.any():
        return 0.0, 0.0
    t = np.sort(means[varied] / np.sqrt(variances[varied] / (count - 1)))
    outside = int(_TAIL * len(t))
    return t[outside], t[-1 - outside]


@cache
def _resample_shares(count: int) -> np.ndarray:
    """[resamples, count]: each value's share of each resample. All resamples, if they are few."""
    if count**count <= _RESAMPLES:
        picks = np.indices((count,) * count).reshape(count, -1).T
        return (picks[:, :, None] == np.arange(count)).mean(axis=1)
    # A fixed seed, so that equal runs give equal tables.
    return np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES) / count


def pareto_front(points: ArrayLike) -> np.ndarray:
    """The indices of the undominated rows, by rising first column. More is better in each."""
    rows = np.asarray(points, dtype=float)
    at_least = (rows[:, None] >= rows).all(axis=2)
    front = np.flatnonzero(~(at_least & ~at_least.T).any(axis=0))
    return front[np.argsort(rows[front, 0], kind="stable")]
