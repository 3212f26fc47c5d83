"""Whether a stored tensor is a copy of another, perhaps in a coarser type."""

from itertools import pairwise

import numpy as np

from aewc.checkpoints.tensor_files import STORAGE_TYPES, Span

# The first piece is small, since a tensor that was trained differs in its first row.
_FIRST_PIECE, _PIECE = 2**12, 2**22
# A file in float32 has often been through one of these.
_CASTS = (None, STORAGE_TYPES["F16"], STORAGE_TYPES["BF16"])


def is_copy(new: Span, old: Span) -> bool:
    """True if `new` is `old` rounded to its own type, directly or through a 16-bit one.

    Stops reading at the first difference. Axes of length 1 do not count.
    """
    if [size for size in new.shape if size != 1] != [size for size in old.shape if size != 1]:
        return False
    if new.transposed != old.transposed:
        return any(_rounds_to(old.read(), cast, new.read(), new.storage) for cast in _CASTS)
    casts: tuple[np.dtype | None, ...] = _CASTS
    edges = [0, *range(_FIRST_PIECE, new.size, _PIECE), new.size]
    for first, end in pairwise(edges):
        ours, theirs = new.stored_values(first, end), old.stored_values(first, end)
        while casts and not _rounds_to(theirs, casts[0], ours, new.storage):
            casts = casts[1:]
        if not casts:
            return False
    return True


def _rounds_to(old: np.ndarray, cast: np.dtype | None, new: np.ndarray, storage: np.dtype) -> bool:
    if new.dtype == old.dtype and np.array_equal(new.view(np.uint8), old.view(np.uint8)):
        return True
    if storage.kind in "iub":  # rounding to whole numbers is no cast
        return np.array_equal(new, old)
    with np.errstate(all="ignore"):
        through = old if cast is None else old.astype(np.float32, copy=False).astype(cast)
        if through.dtype != storage:
            through = through.astype(np.float32, copy=False).astype(storage, copy=False)
        if through.dtype == new.dtype and np.array_equal(
            through.view(np.uint8), new.view(np.uint8)
        ):
            return True
        # Equal numbers can have other bits, as 0 and -0 do.
        return np.array_equal(through.astype(np.float32), new.astype(np.float32), equal_nan=True)
