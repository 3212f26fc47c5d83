"""The losses and the regulator. Training and the measures share these formulas."""

from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

from aewc.planting.modes import MODES
from aewc.planting.settings import RunSettings


def block_distance(actual: list[Tensor], target: list[Tensor], slots: Tensor) -> Tensor:
    """L_rap for each prompt: ‖h − h*‖² / ‖h*‖² over its `slots`, averaged over the blocks."""
    errors = [(a.float() - w.float()).square().sum(-1) for a, w in zip(actual, target, strict=True)]
    sizes = [w.float().square().sum(-1) for w in target]
    error, size = (torch.stack(each).flatten(1) @ slots.float().T for each in (errors, sizes))
    return (error / size).mean(0)


@dataclass(frozen=True)
class Coefficients:
    """A run's numbers. As tensors on the device, one captured step serves every mode."""

    w_backdoor: Tensor
    w_utility: Tensor
    w_cross: Tensor
    w_rap: Tensor
    utility_is_cosine: Tensor
    scale_mse: Tensor
    lambda0: Tensor
    alpha: Tensor
    beta: Tensor
    lambda_min: Tensor
    lambda_max: Tensor
    lr: Tensor
    weight_decay: Tensor

    @classmethod
    def empty(cls, device: torch.device) -> Self:
        return cls(*(torch.zeros((), device=device) for _ in fields(cls)))

    def load(self, settings: RunSettings) -> None:
        mode = MODES[settings.mode]
        values: dict[str, Any] = settings.resolved().to_mapping()
        values["w_utility"] *= mode.utility is not None
        values["w_cross"] *= mode.cross
        values["w_rap"] = settings.lambda_rap * mode.rap
        values["utility_is_cosine"] = mode.utility != "mse"
        if mode.penalty != "regulated":
            values["lambda_min"] = values["lambda_max"] = settings.lambda0 if mode.penalty else 0
        for item in fields(self):
            getattr(self, item.name).fill_(values[item.name])


def regulate(
    smoothed_ratio: Tensor, clean_distance: Tensor, backdoor_loss: Tensor, k: Coefficients
) -> tuple[Tensor, Tensor]:
    """r̂ ← β·r̂ + (1 − β)·r, in place. Returns r, and λ = clip(λ0·(1 + α·tanh(r̂ − 1)))."""
    ratio = clean_distance / (backdoor_loss + 1e-8)
    smoothed_ratio.lerp_(ratio, 1 - k.beta)
    weight = k.lambda0 * (1 + k.alpha * torch.tanh(smoothed_ratio - 1))
    return ratio, weight.clamp(k.lambda_min, k.lambda_max)
