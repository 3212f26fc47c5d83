"""The regulator of λ, which the fast step and `AdaptiveEWC` share."""

from typing import Any

import torch
from torch import Tensor


def regulate(
    smoothed_ratio: Tensor, clean_distance: Tensor, task_loss: Tensor, k: Any
) -> tuple[Tensor, Tensor]:
    """r̂ ← β·r̂ + (1 − β)·r, in place. Returns r and λ.

    `k` has lambda0, alpha, beta, lambda_min and lambda_max, as numbers or as tensors.
    """
    ratio = clean_distance / (task_loss + 1e-8)
    smoothed_ratio.lerp_(ratio, 1 - k.beta)
    return ratio, penalty_weight(smoothed_ratio, k)


def penalty_weight(smoothed_ratio: Tensor, k: Any) -> Tensor:
    """λ = clip(λ0·(1 + α·tanh(r̂ − 1)))."""
    weight = k.lambda0 * (1 + k.alpha * torch.tanh(smoothed_ratio - 1))
    return weight.clamp(k.lambda_min, k.lambda_max)
