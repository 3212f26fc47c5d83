"""The two ways to avoid repeating work: results in memory, and tensors on disk."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from aewc.store.drafts import atomic_write

FORMAT = 1
MAX_BYTES = 8 * 2**30  # of each kind on disk

Arrays = dict[str, np.ndarray]


class Memo:
    """The latest result of each function. `memo(f, x)` is `f(x)`, reused while `x` is equal."""

    def __init__(self) -> None:
        self._latest: dict[Callable, tuple[object, Any]] = {}

    def __call__[**P, T](self, make: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if make not in self._latest or self._latest[make][0] != (args, kwargs):
            self._latest.pop(make, None)  # frees the old result before the new one is made
            self._latest[make] = (args, kwargs), make(*args, **kwargs)
        return self._latest[make][1]


def cache_folder() -> Path:
    return Path(os.environ.get("AEWC_CACHE") or user_cache_path("aewc"))


def load_or_make(kind: str, depends_on: bytes, make: Callable[[], Arrays]) -> Arrays:
    """`make()`, kept on disk. A missing, damaged or read-only cache costs only time."""
    key = hashlib.sha256(depends_on).hexdigest()
    path = cache_folder() / kind / f"{key}.safetensors"
    with ExitStack() as stack:
        with suppress(OSError):  # workers that start together wait for the first one's result
            stack.enter_context(FileLock(cache_folder() / "locks" / f"{key[:2]}.lock"))
        with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if (file.metadata() or {}).get("crc32") == _checksum(arrays):
                return arrays
        arrays = make()
        with suppress(OSError, SafetensorError), atomic_write(path) as draft:
            _drop_oldest(path.parent)
            save_file(arrays, draft, {"format_version": str(FORMAT), "crc32": _checksum(arrays)})
        return arrays


def _checksum(arrays: Arrays) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, total)
    return f"{total:08x}"


def _drop_oldest(folder: Path) -> None:
    kept = 0
    for entry in sorted(folder.iterdir(), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES:
            entry.unlink()
