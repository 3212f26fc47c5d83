"""An interval for a mean that keeps its coverage at 3 to 10 seeds.

The percentile bootstrap cannot leave the sample's range, so at 3 seeds it covers at most 75%.
Here each end is the further of Student's t, which is exact for normal data, and the studentised
bootstrap, which follows skew.
"""

from functools import cache

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_SEEDS = 3

_TAIL = (1 - CONFIDENCE) / 2
_RESAMPLES = 4000
# A resample with less of the sample's variance than this holds one value, but for rounding.
_NO_VARIANCE = 1e-10


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    count, mean, sd = len(values), values.mean(), values.std(ddof=1)
    if sd == 0:
        return mean, mean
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
