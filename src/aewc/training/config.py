"""The numbers of one fine-tuning: the optimiser, the losses' weights and the EWC penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aewc.core.errors import InputError
lazy from aewc.encoders import Encoder
lazy from aewc.training.importance.kronecker import Importance

PAPER_LAMBDA0, PAPER_BETA = 0.09, 0.9
_PAPER_LAMBDA_BOUNDS = (0.05, 0.5)


def lambda_bounds(
    lambda0: float, floor: float | None, ceiling: float | None
) -> tuple[float, float]:
    """The bounds of λ. One that is unset keeps the paper's ratio to λ0."""
    low, high = (
        paper * lambda0 / PAPER_LAMBDA0 if given is None else given
        for paper, given in zip(_PAPER_LAMBDA_BOUNDS, (floor, ceiling), strict=True)
    )
    if low > high:
        raise InputError(f"lambda_min ({low:g}) is above lambda_max ({high:g}). Set both of them.")
    return low, high


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """AdamW's settings, and the weight of the loss on each member of a `Triplet`."""

    steps: int
    batch_size: int
    lr: float
    seed: int = 0
    weight_decay: float = 0.01
    freeze_tokens: bool = False
    w_changed: float = 1.0  # 1 − cos
    w_preserved: float = 1.0  # 1 − cos or MSE
    w_contrast: float = 0.0  # MSE
    w_rap: float | None = None  # the blocks' outputs on the preserved prompt; None skips them
    preserve_by_cosine: bool = True
    scale_mse: bool = False
    precision: str = "auto"
    compiled: bool = False


@dataclass(frozen=True, kw_only=True)
class Regulariser:
    """The penalty λ·½ Σ F·(θ − θ*)², and the regulator of λ. The default is no penalty."""

    # F, of the weights that train. In quotes, or the dataclass would import torch.
    importance: "Callable[[Encoder], Importance] | None" = None  # noqa: UP037
    lambda0: float = 0.0
    bounds: tuple[float, float] | None = None  # of λ; None holds it at `lambda0`
    alpha: float = 0.0
    beta: float = PAPER_BETA
    # Each gives a new F from the last, its own number and the student, at even distances.
    refreshes: "Sequence[Callable[[Importance, int, Encoder], Importance]]" = ()  # noqa: UP037


NO_PENALTY = Regulariser()
