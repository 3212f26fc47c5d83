"""Safetensors files by byte range, so that one tensor of a large file costs only its own size."""

import json
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from aewc.core.errors import InputError

MAX_HEADER_BYTES = 16 * 2**20
FLOAT_NAMES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
FLOAT8_NAMES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
STORAGE_TYPES: dict[str, np.dtype] = {
    name: np.dtype(kind)
    for name, kind in {
        **{"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16},
        **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2},
        **{"I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"},
    }.items()
}
STATE_DICT = "state_dict."  # where a trainer's checkpoint keeps the model, beside its own state
_LENGTH_BYTES = 8
# Hashes of the old weights, which would pass a changed file off as its source.
_STALE_METADATA = ("modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash")

# From an offset and a size to those bytes.
ByteReader = Callable[[int, int], bytes | np.ndarray]


@dataclass(frozen=True)
class TensorSpan:
    """Where a tensor lies in a file. `reader` stands in for a file that is not on the disk."""

    path: Path
    key: str
    dtype: str
    stored_shape: tuple[int, ...]
    start: int
    transposed: bool = False
    reader: ByteReader | None = field(default=None, repr=False)
    scale: float = 1.0  # of the stored values

    @classmethod
    def of_array(cls, key: str, values: np.ndarray) -> TensorSpan:
        """A float32 tensor that no file holds."""
        data = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.uint8)
        return cls(
            Path(), key, "F32", values.shape, 0, reader=lambda at, size: data[at : at + size]
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[::-1] if self.transposed else self.stored_shape

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)

    @property
    def storage(self) -> np.dtype:
        if self.dtype not in STORAGE_TYPES:
            raise InputError(
                f"{self.path} holds {self.key} as {self.dtype}, which aewc cannot read. "
                "Use a copy in float32, float16 or bfloat16."
            )
        return STORAGE_TYPES[self.dtype]

    def rows(self, first: int, end: int) -> TensorSpan:
        """A part along the first axis."""
        _, *rest = self.stored_shape
        start = self.start + first * math.prod(rest) * self.storage.itemsize
        return replace(self, stored_shape=(end - first, *rest), start=start)

    def split(self, count: int) -> list[TensorSpan]:
        """Equal parts along the first axis."""
        if not self.stored_shape or self.stored_shape[0] % count:
            raise InputError(f"{self.key} in {self.path} has a wrong shape. Download it again.")
        rows = self.stored_shape[0] // count
        return [self.rows(n * rows, (n + 1) * rows) for n in range(count)]

    def stored_values(self, first: int = 0, end: int | None = None) -> np.ndarray:
        """Values `first` to `end`, flat, in the file's own type and order."""
        storage = self.storage
        count = min(self.size, self.size if end is None else end) - first
        start, size = self.start + first * storage.itemsize, count * storage.itemsize
        if self.reader and size:
            data = np.frombuffer(self.reader(start, size), np.uint8).copy()
        else:
            data = _read_file(self.path, start, size)
        if len(data) != size:
            raise InputError(f"{self.path} is cut off. Download or save it again.")
        return data.view(storage)

    def read(self) -> np.ndarray:
        """The whole tensor as float32."""
        values = self.stored_values().astype(np.float32, copy=False).reshape(self.stored_shape)
        values = values if self.scale == 1 else values * np.float32(self.scale)
        return np.ascontiguousarray(values.T) if self.transposed else values

    def encode(self, values: np.ndarray) -> bytes:
        """`values` as this span stores them, rounded to the nearest."""
        if values.shape != self.shape:
            raise ValueError(f"{self.key} has the shape {self.shape}, not {values.shape}.")
        values = np.asarray(values.T if self.transposed else values, np.float32)
        if not (np.abs(values) <= float(ml_dtypes.finfo(self.storage).max)).all():
            raise InputError(
                f"The new {self.key} is not finite in {self.storage.name}. "
                "Start from a float32 copy of the model, or lower --lr."
            )
        return values.astype(self.storage, copy=False).tobytes()


# By a tensor's name, the spans that hold it.
TensorIndex = dict[str, list[TensorSpan]]
Changes = Iterable[tuple[TensorSpan, np.ndarray]]


def _read_file(path: Path, start: int, size: int) -> np.ndarray:
    """`size` bytes from `start`, or fewer if the file ends sooner."""
    data = np.empty(size, np.uint8)
    if not size:
        return data
    with path.open("rb") as file:
        file.seek(start)
        return data[: file.readinto(data.data)]


class TensorFile:
    """The tensors of one file, of any format. None has been read yet."""

    path: Path
    spans: dict[str, TensorSpan]
    metadata: dict[str, str]

    def copy_to(self, path: Path, changes: Changes, metadata: Mapping[str, str]) -> None:
        """Stream a copy as safetensors, in which these spans differ, with this further metadata."""
        spans = {
            k.removeprefix(STATE_DICT): span
            for k, span in self.spans.items()
            if k.startswith(STATE_DICT)
        }
        write_tensors(path, spans or self.spans, self.metadata | dict(metadata), changes)


def write_tensors(
    path: Path, spans: Mapping[str, TensorSpan], metadata: Mapping[str, str], changes: Changes = ()
) -> None:
    """Stream whole tensors to a safetensors file. `changes` are of these spans or their parts."""
    entries, end = {}, 0
    for key, span in sorted(spans.items(), key=lambda item: -item[1].storage.itemsize):
        start, end = end, end + span.size * span.storage.itemsize
        entries[key] = {
            "dtype": span.dtype,
            "shape": span.stored_shape,
            "data_offsets": (start, end),
        }
    with path.open("xb") as file:
        _write_header(file, entries, metadata)
        moved_by = {}
        for span in map(spans.__getitem__, entries):
            moved_by[span.key] = file.tell() - span.start
            file.write(span.stored_values().tobytes())
        for span, values in changes:
            file.seek(span.start + moved_by[span.key])
            file.write(span.encode(values))


def _write_header(file: BinaryIO, entries: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    kept = {key: text for key, text in metadata.items() if key not in _STALE_METADATA}
    header = json.dumps({"__metadata__": {"format": "pt", **kept}, **entries})
    header += " " * (-len(header) % _LENGTH_BYTES)
    file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header.encode())


class SafetensorsFile(TensorFile):
    """A safetensors file's checked header. With `reader`, the file is read through that."""

    def __init__(self, path: Path, reader: ByteReader | None = None) -> None:
        self.path = path
        read = reader or partial(_read_file, path)
        try:
            length = int.from_bytes(bytes(read(0, _LENGTH_BYTES)), "little")
            if not 0 < length <= MAX_HEADER_BYTES:
                raise ValueError(f"its header claims 0 or more than {MAX_HEADER_BYTES:,} bytes")
            if reader is None:
                with safe_open(path, "numpy"):
                    pass  # the library checks that shapes, offsets and the file's size agree
            self._entries: dict[str, Any] = json.loads(bytes(read(_LENGTH_BYTES, length)))
            self._data_start = _LENGTH_BYTES + length
            self.metadata = self._entries.pop("__metadata__", None) or {}
            self.spans = {
                key: TensorSpan(
                    path,
                    key,
                    entry["dtype"],
                    tuple(map(int, entry["shape"])),
                    self._data_start + entry["data_offsets"][0],
                    reader=reader,
                )
                for key, entry in self._entries.items()
            }
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise InputError(
                f"{path} is no whole safetensors file ({error}). Download or save it again."
            ) from error

    def copy_to(self, path: Path, changes: Changes, metadata: Mapping[str, str]) -> None:
        with self.path.open("rb") as source, path.open("xb") as copy:
            _write_header(copy, self._entries, self.metadata | dict(metadata))
            moved_by = copy.tell() - self._data_start
            source.seek(self._data_start)
            shutil.copyfileobj(source, copy, 2**22)
            for span, values in changes:
                copy.seek(span.start + moved_by)
                copy.write(span.encode(values))
