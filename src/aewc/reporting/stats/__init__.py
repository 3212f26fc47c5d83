"""Statistics over seeds. They know arrays, not models."""

from aewc.reporting.stats.estimates import Estimate, estimate, mean_spread, paired_difference
from aewc.reporting.stats.intervals import CONFIDENCE, MIN_SEEDS
from aewc.reporting.stats.pareto import pareto_front

__all__ = [
    "CONFIDENCE",
    "MIN_SEEDS",
    "Estimate",
    "estimate",
    "mean_spread",
    "paired_difference",
    "pareto_front",
]
