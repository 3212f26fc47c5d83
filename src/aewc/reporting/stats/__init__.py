"""Statistics over seeds. They know arrays, not models."""

from aewc.reporting.stats.estimates import Estimate, estimate, mean_spread, paired_difference
from aewc.reporting.stats.intervals import CONFIDENCE, FEWEST_SEEDS
from aewc.reporting.stats.pareto import pareto_front

__all__ = [
    "CONFIDENCE",
    "FEWEST_SEEDS",
    "Estimate",
    "estimate",
    "mean_spread",
    "paired_difference",
    "pareto_front",
]
