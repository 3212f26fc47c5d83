"""The losses of a training step, and the numbers that weigh them."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from aewc.encoders.readouts import cosine_distance, mean_square, position_weights
from aewc.training.config import Regulariser, TrainingConfig
from aewc.training.dataset import ROLE_COUNT


def block_distance(actual: list[Tensor], target: list[Tensor], slots: Tensor) -> Tensor:
    """L_rap for each prompt: ‖h − h*‖² / ‖h*‖² over its `slots`, averaged over the blocks."""
    errors = [(a.float() - w.float()).square().sum(-1) for a, w in zip(actual, target, strict=True)]
    sizes = [w.float().square().sum(-1) for w in target]
    error, size = (torch.stack(each).flatten(1)[:, None] for each in (errors, sizes))
    weights = position_weights(size.where(slots, torch.nan)) * slots  # [blocks, prompts, slots]
    return ((error * weights).sum(-1) / (size * weights).sum(-1)).mean(0)


@dataclass(frozen=True)
class Coefficients:
    """A run's numbers as tensors on the device, so that one captured step serves every run."""

    w_changed: Tensor
    w_preserved: Tensor
    w_contrast: Tensor
    w_rap: Tensor
    preserve_by_cosine: Tensor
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

    def load(self, config: TrainingConfig, regulariser: Regulariser) -> None:
        values = vars(config) | vars(regulariser)
        values["lambda_min"], values["lambda_max"] = regulariser.bounds or [regulariser.lambda0] * 2
        for item in fields(self):
            getattr(self, item.name).fill_(values[item.name] or 0)


def weighted_losses(
    actual: Tensor, target: Tensor, first: Tensor, role: Tensor, rap: Tensor, k: Coefficients
) -> tuple[Tensor, Tensor]:
    """Sums over these prompts: the weighted loss, and the first six of `LOG_COLUMNS`."""
    distance = cosine_distance(actual, target, first)
    scale = torch.where(k.scale_mse > 0, mean_square(target, target), 1)
    mse = mean_square(actual - target, target) / scale
    utility = torch.where(k.preserve_by_cosine > 0, distance, mse)
    changed, preserved, contrast = role == torch.arange(ROLE_COUNT, device=role.device)[:, None]
    terms = torch.stack([distance, utility, mse, rap, distance])
    sums = (terms * torch.stack([changed, preserved, contrast, preserved, preserved])).sum(1)
    total = (sums[:4] * torch.stack([k.w_changed, k.w_preserved, k.w_contrast, k.w_rap])).sum()
    return total, torch.cat([total[None], sums]).detach()
