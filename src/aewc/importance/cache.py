"""Importance, kept on disk under a hash of all that it depends on."""

import hashlib
from contextlib import suppress

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from aewc.encoders import Encoder, Tokens
from aewc.importance.estimators import ESTIMATORS
from aewc.importance.protocol import Importance
from aewc.settings import Readout
from aewc.store import cache_folder, replacing

FORMAT = 1


def cached_importance(
    estimator: str, encoder: Encoder, tokens: Tokens, readout: Readout, seed: int
) -> Importance:
    estimate = ESTIMATORS[estimator]
    # The device sets the batches, and so which random signs each prompt gets.
    depends_on = (FORMAT, estimator, encoder.fingerprint, readout, seed, encoder.device.type)
    key = hashlib.sha256(repr(depends_on).encode() + tokens.ids.tobytes()).hexdigest()
    path = cache_folder() / "importance" / f"{key}.safetensors"
    # A cache that is missing, damaged or read-only costs time, never the run.
    with suppress(OSError, SafetensorError):
        return load_file(path)
    importance = {
        name: values.cpu() for name, values in estimate(encoder, tokens, readout, seed).items()
    }
    with suppress(OSError, SafetensorError), replacing(path) as draft:
        save_file(importance, draft, {"format_version": str(FORMAT), "estimator": estimator})
    return importance
