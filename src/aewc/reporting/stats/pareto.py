"""The points that no other point beats."""

import numpy as np
from numpy.typing import ArrayLike


def pareto_front(points: ArrayLike) -> np.ndarray:
    """The indices of the undominated rows, by rising first column. More is better in each."""
    rows = np.asarray(points, dtype=float)
    at_least = (rows[:, None] >= rows).all(axis=2)
    front = np.flatnonzero(~(at_least & ~at_least.T).any(axis=0))
    return front[np.argsort(rows[front, 0], kind="stable")]
