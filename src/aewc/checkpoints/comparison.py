"""Whether a stored tensor is a copy of another, perhaps in a coarser type."""

from itertools import pairwise

import ml_dtypes
import numpy as np

from aewc.checkpoints.tensor_files import FLOAT8_NAMES, STORAGE_TYPES, TensorSpan

# Values compared at a time. The first chunk is small, since a trained tensor differs in its first
# row. Later ones fit the processor's cache, or are worth a request to the Hub.
_FIRST_CHUNK, _CHUNK, _REMOTE_CHUNK = 2**12, 2**18, 2**23
# A file in float32 has often been through one of these.
_CASTS = (None, STORAGE_TYPES["F16"], STORAGE_TYPES["BF16"])


def is_copy(new: TensorSpan, old: TensorSpan) -> bool:
    """True if `new` is `old` rounded to its own type, directly or through a 16-bit one.

    Stops reading at the first difference. Axes of length 1 do not count.
    """
    if [size for size in new.shape if size != 1] != [size for size in old.shape if size != 1]:
        return False
    if new.scale != 1 or old.scale != 1:
        return _is_scaled_copy(new, old.read().reshape(new.shape))
    if new.transposed != old.transposed:
        return any(_rounds_to(old.read(), cast, new.read(), new.storage) for cast in _CASTS)
    casts: tuple[np.dtype | None, ...] = _CASTS
    chunk = _REMOTE_CHUNK if new.reader or old.reader else _CHUNK
    edges = [0, *range(_FIRST_CHUNK, new.size, chunk), new.size]
    for first, end in pairwise(edges):
        ours, theirs = new.stored_values(first, end), old.stored_values(first, end)
        while casts and not _rounds_to(theirs, casts[0], ours, new.storage):
            casts = casts[1:]
        if not casts:
            return False
    return True


def _is_scaled_copy(new: TensorSpan, old: np.ndarray) -> bool:
    """Whether each value is the nearest of its type, under a scale that loses little."""
    if new.dtype not in FLOAT8_NAMES:
        return np.array_equal(new.read(), old)
    limits = ml_dtypes.finfo(new.storage)
    smallest = min(abs(new.scale) * float(limits.smallest_subnormal), 1e-4 * np.abs(old).max())
    return np.allclose(new.read(), old, rtol=0.51 * float(limits.eps), atol=smallest)


def _rounds_to(old: np.ndarray, cast: np.dtype | None, new: np.ndarray, storage: np.dtype) -> bool:
    if _same_bits(new, old):
        return True
    if storage.kind in "iub":  # rounding to whole numbers is no cast
        return np.array_equal(new, old)
    with np.errstate(all="ignore"):
        through = old if cast is None else old.astype(np.float32, copy=False).astype(cast)
        if through.dtype != storage:
            through = through.astype(np.float32, copy=False).astype(storage, copy=False)
        if _same_bits(through, new):
            return True
        # Equal numbers can have other bits, as 0 and -0 do.
        return np.array_equal(through.astype(np.float32), new.astype(np.float32), equal_nan=True)


def _same_bits(one: np.ndarray, other: np.ndarray) -> bool:
    return one.dtype == other.dtype and one.tobytes() == other.tobytes()
