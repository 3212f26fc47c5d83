"""The Fréchet distance between Gaussians fitted to two sets of features."""

import numpy as np


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr Σ₁ + tr Σ₂ − 2·tr (Σ₁Σ₂)^½, for [samples, features].

    With Σ = AᵀA, the last trace is the sum of the singular values of A₁A₂ᵀ. That needs no matrix
    root, and stays exact where there are fewer samples than features.
    """
    one, two = _factor(first), _factor(second)
    shift = np.square(first.mean(axis=0, dtype=float) - second.mean(axis=0, dtype=float)).sum()
    spread = np.square(one).sum() + np.square(two).sum() - 2 * np.linalg.norm(one @ two.T, "nuc")
    return max(0.0, float(shift + spread))


def _factor(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0, dtype=float)
    return np.linalg.qr(centred / np.sqrt(len(features) - 1)).R
