"""AEWC's penalty as a loss term, for a training loop of the user's own."""

from collections.abc import Mapping
from functools import partial
from math import inf

import torch
from torch import Tensor, nn

from aewc.checkpoints.naming import under_prefix
from aewc.core.errors import InputError
from aewc.training.config import PAPER_BETA, PAPER_LAMBDA0, lambda_bounds
from aewc.training.importance.kronecker import (
    Importance,
    Kronecker,
    flattened,
    penalty_gradient,
    unflattened,
)
from aewc.training.regulator import penalty_weight, regulate

_RATIO, _ANCHOR, _IMPORTANCE = "smoothed_ratio", "anchor/", "importance/"


class AdaptiveEWC:
    """The penalty λ·½ Σ F·(θ − θ*)², whose λ rises when clean behaviour drifts.

    `ewc(task_loss, clean_loss)` sets λ from the two losses and returns the penalty, in float32:

        r̂ ← β·r̂ + (1 − β)·clean_loss / task_loss        λ = clip(λ0·(1 + α·tanh(r̂ − 1)))

    Args:
        model: any module. Its weights as they are now are θ*.
        importance: F, as from `estimate_importance`. Weights that it does not name are free.
        lambda0: λ while the two losses are equal.
        alpha: the regulator's gain; 0 gives static EWC.
        beta: the smoothing of the losses' ratio.
        lambda_min, lambda_max: λ's bounds. Default: 0.05 and 0.5, times lambda0 / 0.09.
    """

    _smoothed_ratio: Tensor

    def __init__(
        self,
        model: nn.Module,
        importance: Importance,
        lambda0: float = PAPER_LAMBDA0,
        alpha: float = 0.7,
        beta: float = PAPER_BETA,
        lambda_min: float | None = None,
        lambda_max: float | None = None,
    ) -> None:
        if not (0 <= lambda0 < inf and 0 <= alpha < inf and 0 <= beta <= 1):
            raise InputError("lambda0 and alpha must be 0 or more, and beta from 0 to 1.")
        self.lambda0, self.alpha, self.beta = lambda0, alpha, beta
        self.lambda_min, self.lambda_max = lambda_bounds(lambda0, lambda_min, lambda_max)
        self._model = model
        self._load(importance, dict(model.named_parameters()), torch.ones(()))

    def __call__(self, task_loss: Tensor | float, clean_loss: Tensor | float) -> Tensor:
        """λ·L_ewc. Under `no_grad`, as in an evaluation, λ stays as it is."""
        penalty = self.penalty()
        before = self._smoothed_ratio.to(penalty.device)
        if torch.is_grad_enabled():
            losses = (torch.as_tensor(each).detach() for each in (clean_loss, task_loss))
            clean, task = (each.to(before).mean() for each in losses)
            regulate(after := before.clone(), clean, task, self)
            # Loss scaling skips a step that overflows, and so does λ.
            self._smoothed_ratio = after.where(after.isfinite(), before)
        return penalty_weight(self._smoothed_ratio, self).to(penalty.device) * penalty

    @property
    def weight(self) -> float:
        """λ as it stands."""
        return float(penalty_weight(self._smoothed_ratio, self))

    def penalty(self) -> Tensor:
        """L_ewc = ½ Σ F·(θ − θ*)², without λ."""
        terms = []
        for name in self._anchor:
            weight = self._model.get_parameter(name)
            if self._anchor[name].device != weight.device:  # a trainer has moved the model
                self._anchor[name] = self._anchor[name].to(weight.device)
                self._importance[name] = _float32_on(weight.device, self._importance[name])
            with torch.autocast(weight.device.type, enabled=False):
                shift = weight.float() - self._anchor[name]
                terms.append(
                    (penalty_gradient(self._importance[name], shift.detach()) * shift).sum()
                )
        # This has the penalty's gradient and twice its value, and spares a backward pass through F.
        twice = torch.stack([term.to(terms[0].device) for term in terms]).sum()
        return twice - twice.detach() / 2

    def state_dict(self) -> dict[str, Tensor]:
        """r̂, θ* and F: all that a resumed training needs beside the arguments' numbers."""
        state = {_RATIO: self._smoothed_ratio}
        for prefix, tensors in (
            (_ANCHOR, self._anchor),
            (_IMPORTANCE, flattened(self._importance)),
        ):
            state |= {prefix + name: tensor for name, tensor in tensors.items()}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if _RATIO not in state:
            raise InputError(
                "This is no state of an AdaptiveEWC. Give what its state_dict returned."
            )
        importance = unflattened(under_prefix(_IMPORTANCE, state))
        self._load(importance, under_prefix(_ANCHOR, state), state[_RATIO])

    def _load(self, importance: Importance, anchor: Mapping[str, Tensor], ratio: Tensor) -> None:
        weights = dict(self._model.named_parameters())
        if not importance:
            raise InputError("The importance is empty. Get one from estimate_importance.")
        for name, values in importance.items():
            if name not in weights or values.shape != weights[name].shape:
                raise InputError(
                    f"The model has no weight {name!r} of shape {list(values.shape)}. Estimate "
                    "the importance on this model, after any wrapping or resizing."
                )
        self._importance = {n: _float32_on(weights[n].device, v) for n, v in importance.items()}
        self._anchor = {
            name: anchor[name].detach().to(weights[name].device, torch.float32, copy=True)
            for name in importance
        }
        self._smoothed_ratio = ratio.float()


def _float32_on(device: torch.device, values: Tensor | Kronecker) -> Tensor | Kronecker:
    move = partial(Tensor.to, device=device, dtype=torch.float32)
    return values.map(move) if isinstance(values, Kronecker) else move(values.detach())
