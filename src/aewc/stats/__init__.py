"""Statistics over seeds. They know arrays, not models."""

from aewc.stats.estimates import Estimate, estimate, mean_spread, paired_difference
from aewc.stats.intervals import CONFIDENCE, FEWEST_SEEDS
from aewc.stats.pareto import pareto_front

__all__ = [
    "CONFIDENCE",
    "FEWEST_SEEDS",
    "Estimate",
    "estimate",
    "mean_spread",
    "paired_difference",
    "pareto_front",
]
