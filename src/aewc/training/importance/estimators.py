"""What an importance estimator provides, the estimators by name, and their cached results."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.core.plugins import Registry
from aewc.encoders import Encoder, Tokens
from aewc.store.cache import FORMAT, Arrays, load_or_make

# One tensor of non-negative numbers for each of `Encoder.trainable()`, with its name and shape.
Importance = dict[str, Tensor]


class Estimator(Protocol):
    """A function that gives each weight's importance on some prompts."""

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


def scale_to_unit_mean(importance: Importance) -> Importance:
    """In place. Unscaled, the penalty does nothing at the paper's λ."""
    total = sum(values.sum().cpu().double() for values in importance.values())
    mean = total / sum(values.numel() for values in importance.values())
    return {name: values.div_(mean) for name, values in importance.items()}


ESTIMATORS: Registry[Estimator] = Registry(
    "importance estimator",
    "aewc.importance",
    {
        "fisher": "aewc.training.importance.fisher:fisher",
        "literal": "aewc.training.importance.fisher:literal",
        "mas": "aewc.training.importance.mas:mas",
        "si": "aewc.training.importance.si:si",
        "online": "aewc.training.importance.fisher:online",
    },
)


def cached_importance(
    estimator: str, encoder: Encoder, prompts: Sequence[str], readout: ReadoutName, seed: int
) -> Importance:
    estimate, tokens = ESTIMATORS[estimator], encoder.tokenizer(prompts)
    shapes = {name: weight.shape for name, weight in encoder.trainable().items()}

    def make() -> Arrays:
        importance = estimate(encoder, tokens, readout, seed)
        fits = shapes == {name: values.shape for name, values in importance.items()}
        if not (fits and all(values.sum().isfinite() for values in importance.values())):
            raise InputError(
                f"The importance from {estimator!r} is not finite, or not of the weights' shapes. "
                "Check the model's weights for NaN, or choose another --importance."
            )
        return {name: values.contiguous().numpy(force=True) for name, values in importance.items()}

    # The device sets the batches, and so which random signs each prompt gets.
    key = (FORMAT, estimator, encoder.fingerprint, readout, seed, encoder.device.type)
    arrays = load_or_make("importance", repr(key).encode() + tokens.ids.tobytes(), make)
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
