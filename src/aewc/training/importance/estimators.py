"""What an importance estimator provides, and the estimators by name."""

from typing import Protocol, runtime_checkable

from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.core.plugins import Registry
from aewc.encoders import Encoder, Tokens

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
    total = sum(values.sum().double() for values in importance.values())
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
        "online": "aewc.training.importance.online:online",
    },
)
