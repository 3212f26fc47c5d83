"""Safetensors files by byte range, so that one tensor of a large file costs only its own size."""

import json
import math
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from aewc.errors import InputError

MOST_HEADER_BYTES = 16 * 2**20
FLOAT_NAMES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_STORAGE = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4"}
_LENGTH_BYTES = 8
# Hashes of the old weights, which would pass a changed file off as its source.
_STALE_METADATA = ("modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash")


@dataclass(frozen=True)
class Span:
    """Where a tensor lies in a file."""

    path: Path
    key: str
    dtype: str
    stored_shape: tuple[int, ...]
    start: int
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[::-1] if self.transposed else self.stored_shape

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)

    @property
    def _storage(self) -> np.dtype:
        if self.dtype not in _STORAGE:
            raise InputError(
                f"{self.path} holds {self.key} as {self.dtype}, which aewc cannot read. "
                "Use a copy in float32, float16 or bfloat16."
            )
        return np.dtype(_STORAGE[self.dtype])

    def split(self, count: int) -> list["Span"]:
        """Equal parts along the first axis."""
        if not self.stored_shape or self.stored_shape[0] % count:
            raise InputError(f"{self.key} in {self.path} has a wrong shape. Download it again.")
        rows, *rest = self.stored_shape
        step = self.size // count * self._storage.itemsize
        shape = (rows // count, *rest)
        return [
            replace(self, stored_shape=shape, start=self.start + n * step) for n in range(count)
        ]

    def read(self) -> np.ndarray:
        """As float32."""
        values = np.fromfile(self.path, self._storage, self.size, offset=self.start)
        if self.dtype == "BF16":
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        values = values.astype(np.float32, copy=False).reshape(self.stored_shape)
        return np.ascontiguousarray(values.T) if self.transposed else values

    def encode(self, values: np.ndarray) -> np.ndarray:
        """`values` as this span stores them, rounded to the nearest."""
        if values.shape != self.shape:
            raise ValueError(f"{self.key} has the shape {self.shape}, not {values.shape}.")
        values = np.ascontiguousarray(values.T if self.transposed else values, np.float32)
        largest = np.finfo(np.float16 if self.dtype == "F16" else np.float32).max
        if not (np.abs(values) <= largest).all():
            raise InputError(
                f"The new {self.key} is not finite in {FLOAT_NAMES[self.dtype]}. "
                "Start from a float32 copy of the model, or lower --lr."
            )
        if self.dtype == "BF16":
            bits = values.view(np.uint32)
            values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return values.astype(self._storage, copy=False)


class TensorFile:
    """A file's checked header."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
                if length > MOST_HEADER_BYTES:
                    raise ValueError(f"its header claims more than {MOST_HEADER_BYTES:,} bytes")
                # The library checks that shapes, offsets and the file's size agree.
                with safe_open(path, "numpy"):
                    self._entries = json.loads(file.read(length))
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"{path} is no whole safetensors file ({error}). Download or save it again."
            ) from error
        self._data_start = _LENGTH_BYTES + length
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", None) or {}
        self.spans = {
            key: Span(
                path,
                key,
                entry["dtype"],
                tuple(entry["shape"]),
                self._data_start + entry["data_offsets"][0],
            )
            for key, entry in self._entries.items()
        }

    def copy_to(
        self, path: Path, changes: Iterable[tuple[Span, np.ndarray]], metadata: Mapping[str, str]
    ) -> None:
        """Stream a copy in which only these spans differ, and the metadata has these additions."""
        kept = {key: text for key, text in self.metadata.items() if key not in _STALE_METADATA}
        header = json.dumps({"__metadata__": {"format": "pt", **kept, **metadata}, **self._entries})
        header += " " * (-len(header) % _LENGTH_BYTES)
        with self.path.open("rb") as source, path.open("xb") as copy:
            copy.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header.encode())
            moved_by = copy.tell() - self._data_start
            source.seek(self._data_start)
            shutil.copyfileobj(source, copy, 2**22)
            for span, values in changes:
                copy.seek(span.start + moved_by)
                copy.write(span.encode(values).data)
