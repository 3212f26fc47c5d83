"""Importance, kept on disk under a hash of all that it depends on."""

from collections.abc import Sequence

import torch

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.encoders import Encoder
from aewc.store.cache import FORMAT, Arrays, load_or_make
from aewc.training.importance.estimators import ESTIMATORS, Importance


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
