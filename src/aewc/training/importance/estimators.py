"""What an importance estimator provides, the estimators by name, and their cached results."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import torch

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.core.plugins import Registry
from aewc.encoders import Encoder, Tokens
from aewc.store.cache import FORMAT, Arrays, load_or_make
from aewc.training.importance.kronecker import (
    Diagonal,
    Importance,
    Kronecker,
    flattened,
    unflattened,
)


class Estimator(Protocol):
    """A function that gives the importance of each of `Encoder.trainable()` on some prompts."""

    def __call__(
        self, encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int
    ) -> Importance: ...


@runtime_checkable
class RefreshingEstimator(Estimator, Protocol):
    """An estimator that is asked again `refreshes` times, at even distances through a run."""

    refreshes: int

    def refresh(
        self,
        importance: Importance,
        number: int,
        student: Encoder,
        tokens: Tokens,
        readout: ReadoutName,
        seed: int,
    ) -> Importance:
        """A new importance, which is zero on the token rows where the first one is."""


def scale_to_unit_mean(importance: Diagonal) -> Diagonal:
    """In place. Unscaled, the penalty does nothing at the paper's λ."""
    total = sum(values.sum().cpu().double() for values in importance.values())
    mean = total / sum(values.numel() for values in importance.values())
    return {name: values.div_(mean) for name, values in importance.items()}


ESTIMATORS: Registry[Estimator] = Registry(
    "importance estimator",
    "aewc.importance",
    {
        "fisher": "aewc.training.importance.fisher:fisher",
        "kfac": "aewc.training.importance.kfac:kfac",
        "literal": "aewc.training.importance.fisher:literal",
        "mas": "aewc.training.importance.mas:mas",
        "si": "aewc.training.importance.si:si",
        "online": "aewc.training.importance.fisher:online",
    },
)


def with_rank(importance: Importance, rank: int | None) -> Importance:
    """With its Kronecker factors in their low-rank form, if there is a `rank`."""
    return {
        name: values.with_rank(rank) if rank and isinstance(values, Kronecker) else values
        for name, values in importance.items()
    }


def cached_importance(
    estimator: str,
    encoder: Encoder,
    prompts: Sequence[str],
    readout: ReadoutName,
    seed: int,
    rank: int | None = None,
) -> Importance:
    estimate, tokens = ESTIMATORS[estimator], encoder.tokenizer(prompts)
    shapes = {name: weight.shape for name, weight in encoder.trainable().items()}

    def make() -> Arrays:
        importance = estimate(encoder, tokens, readout, seed)
        fits = shapes == {name: values.shape for name, values in importance.items()}
        if not (fits and all(each.sum().isfinite() for each in flattened(importance).values())):
            raise InputError(
                f"The importance from {estimator!r} is not finite, or not of the weights' shapes. "
                "Check the model's weights for NaN, or choose another --importance."
            )
        tensors = flattened(with_rank(importance, rank))
        return {name: values.contiguous().numpy(force=True) for name, values in tensors.items()}

    # The device sets the batches, and so which random signs each prompt gets.
    named = f"{estimator} of rank {rank}" if rank else estimator
    key = (FORMAT, named, encoder.fingerprint, readout, seed, encoder.device.type)
    arrays = load_or_make("importance", repr(key).encode() + tokens.ids.tobytes(), make)
    return unflattened({name: torch.from_numpy(values) for name, values in arrays.items()})
