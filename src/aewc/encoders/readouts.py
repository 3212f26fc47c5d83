"""How embeddings are compared."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def cosine_distance(actual: Tensor, target: Tensor, first_position: Tensor | int = 1) -> Tensor:
    """1 − cos for each prompt; for sequences, its mean from `first_position` on."""
    # As ½‖u − u*‖², which keeps its digits where the cosine is close to 1.
    distance = (normalize(actual, dim=-1) - normalize(target, dim=-1)).square().sum(-1) / 2
    if distance.ndim == 1:
        return distance
    if isinstance(first_position, Tensor):
        first_position = first_position[:, None]
    counted = torch.arange(distance.shape[1], device=distance.device) >= first_position
    return (distance * counted).sum(-1) / counted.sum(-1)


def mean_square(values: Tensor) -> Tensor:
    return values.square().flatten(1).mean(1)
