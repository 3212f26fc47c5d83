"""The importance of any module's weights, through autograd and one sample at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from aewc.core.errors import InputError, unknown_name
from aewc.core.progress import progress_bar
from aewc.training.importance.estimators import scale_to_unit_mean, with_rank
from aewc.training.importance.fisher import random_projection
from aewc.training.importance.gradients import add_square
from aewc.training.importance.kfac import summing_factors, with_factors
from aewc.training.importance.kronecker import Importance


def estimate_importance[Sample](
    model: nn.Module,
    embed: Callable[[Any, Sample], Tensor],
    samples: Iterable[Sample],
    *,
    estimator: Literal["fisher", "kfac"] = "fisher",
    rank: int | None = None,
    seed: int = 0,
) -> Importance:
    """The curvature of the mean 1 − cos between a model's embeddings and its present ones.

    F_i = E_c E_v (∂(v·u(c)) / ∂θ_i)², for unit embeddings u and random signs v, over its mean.

    Args:
        model: any module. Its weights, gradients and training mode are left as they are.
        embed: `embed(model, sample)` gives [..., width]. Each vector in it counts alike.
        samples: inputs whose embeddings should be kept. A few hundred are usual.
        estimator: "fisher" for the diagonal, or "kfac" for Kronecker factors of linear layers.
        rank: with "kfac", the rank of each factor. Default: dense.
        seed: seeds the signs.

    Returns:
        Float32 tensors by the names of `model.named_parameters()`: of the weights that require a
        gradient or, if none does, of all.
    """
    if estimator not in ("fisher", "kfac"):
        raise unknown_name("estimator", estimator, ("fisher", "kfac"))
    if rank is not None and (estimator != "kfac" or rank < 1):
        raise InputError('rank must be at least 1, and needs estimator="kfac".')
    samples = [] if isinstance(samples, str) else list(samples)
    if not samples:
        raise InputError("There are no samples to estimate importance on. Give a list of them.")
    generator = torch.Generator().manual_seed(seed)
    with (
        _ready_for_gradients(model) as weights,
        summing_factors(model, weights if estimator == "kfac" else ()) as sums,
        progress_bar("Estimating importance", len(samples)) as advance,
    ):
        totals = {name: torch.zeros_like(w, dtype=torch.float32) for name, w in weights.items()}
        for sample in samples:
            objective = random_projection(_as_positions(embed(model, sample)), generator)
            with torch.autocast(objective.device.type, enabled=False):
                found = torch.autograd.grad(objective, list(weights.values()), allow_unused=True)
            for total, gradient in zip(totals.values(), found, strict=True):
                if gradient is not None:
                    add_square(total, gradient.to_dense().float())
            advance(1)
    diagonal = scale_to_unit_mean(totals)
    if not all(values.isfinite().all() for values in diagonal.values()):
        raise InputError(
            "The importance is zero or not finite. Check that embed's result depends on the "
            "model's weights, has a width of 2 or more, and holds no NaN."
        )
    return with_rank(with_factors(diagonal, sums), rank)


def _as_positions(embedding: object) -> Tensor:
    if not (isinstance(embedding, Tensor) and embedding.ndim and embedding.requires_grad):
        raise InputError(
            "embed must return one tensor [..., width] that has a gradient. Pick it from the "
            "model's output, and neither detach it nor compute it under no_grad."
        )
    return embedding.float().reshape(1, -1, embedding.shape[-1])


@contextmanager
def _ready_for_gradients(model: nn.Module) -> Iterator[dict[str, nn.Parameter]]:
    """Yields the weights to estimate, with dropout off and batch statistics held."""
    named = {name: w for name, w in model.named_parameters() if w.is_floating_point()}
    if not named:
        raise InputError("The model has no weights to estimate the importance of.")
    weights = {name: weight for name, weight in named.items() if weight.requires_grad} or named
    with ExitStack() as stack, torch.enable_grad():
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for weight in weights.values():
            stack.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_()
        model.eval()
        yield weights
