"""Importance, kept on disk under a hash of all that it depends on."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from aewc.core.defaults import Readout
from aewc.core.errors import InputError
from aewc.encoders import Encoder, Tokens
from aewc.store import cache_folder, replacing
from aewc.training.importance.estimators import ESTIMATORS, Importance

FORMAT = 1
MAX_BYTES = 8 * 2**30


def cached_importance(
    estimator: str, encoder: Encoder, tokens: Tokens, readout: Readout, seed: int
) -> Importance:
    estimate = ESTIMATORS[estimator]
    # The device sets the batches, and so which random signs each prompt gets.
    depends_on = (FORMAT, estimator, encoder.fingerprint, readout, seed, encoder.device.type)
    key = hashlib.sha256(repr(depends_on).encode() + tokens.ids.tobytes()).hexdigest()
    path = cache_folder() / "importance" / f"{key}.safetensors"
    with ExitStack() as stack:
        # Workers that start together wait for the first one's estimate.
        with suppress(OSError):
            stack.enter_context(FileLock(cache_folder() / "locks" / f"{key[:2]}.lock"))
        return _load_or_make(
            path, estimator, encoder, lambda: estimate(encoder, tokens, readout, seed)
        )


def _load_or_make(
    path: Path, estimator: str, encoder: Encoder, estimate: Callable[[], Importance]
) -> Importance:
    # A cache that is missing, damaged or read-only costs time, never the run.
    with suppress(OSError, SafetensorError):
        with safe_open(path, "pt") as file:
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            written = (file.metadata() or {}).get("crc32")
        if _is_usable(stored, encoder) and written == _checksum(stored):
            return stored
    importance = {name: values.cpu() for name, values in estimate().items()}
    if not _is_usable(importance, encoder):
        raise InputError(
            f"The importance from {estimator!r} is not finite, or not of the weights' shapes. "
            "Check the model's weights for NaN, or choose another --importance."
        )
    with suppress(OSError, SafetensorError), replacing(path) as draft:
        _drop_oldest(path.parent)
        about = {"format_version": str(FORMAT), "estimator": estimator}
        save_file(importance, draft, about | {"crc32": _checksum(importance)})
    return importance


def _checksum(importance: Importance) -> str:
    total = 0
    for name in sorted(importance):
        total = zlib.crc32(importance[name].contiguous().numpy().data, total)
    return f"{total:08x}"


def _is_usable(importance: Importance, encoder: Encoder) -> bool:
    shapes = {name: weight.shape for name, weight in encoder.trainable().items()}
    fits = shapes == {name: values.shape for name, values in importance.items()}
    return fits and all(values.sum().isfinite() for values in importance.values())


def _drop_oldest(folder: Path) -> None:
    kept = 0
    for entry in sorted(folder.iterdir(), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES:
            entry.unlink()
