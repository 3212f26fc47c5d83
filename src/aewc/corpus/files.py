"""Reads text files, and Parquet one column at a time, within the size limit."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import pyarrow
lazy import pyarrow.parquet

from aewc.core.errors import InputError
from aewc.corpus.table import PromptTable

MAX_BYTES = 256 * 2**20

BATCH_ROWS = 4096
POINTER_BYTES = 8


def _check_size(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} is over the limit of {MAX_BYTES // 2**20} MiB. Give a file with fewer rows."
        )


def _unreadable(path: Path, error: OSError) -> InputError:
    if path.is_dir():
        return InputError(f"{path} is a folder. Name a file in it.")
    if isinstance(error, FileNotFoundError):
        return InputError(f"The file {path} does not exist. Check the path.")
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def read_text(path: Path) -> str:
    """The file's text, with every kind of line end as a line feed."""
    try:
        _check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(path, error) from error
    _check_size(len(data), path)  # A pipe has no size until it is read.
    cure = "Save it as UTF-8 (in Excel, 'CSV UTF-8')."
    try:
        # The standard library's test for the UTF family is in json, but is not tied to JSON.
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text, or is cut off. {cure}") from error
    if "\0" in text:
        raise InputError(f"{path} is a binary file, not text. {cure}")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    return text


def read_parquet(path: Path) -> PromptTable:
    with _open_parquet(path) as file:
        names = file.schema_arrow.names
    return PromptTable(str(path), names, True, lambda at: _read_column(path, names[at]))


def _read_column(path: Path, name: str) -> list[object]:
    # The limit is on the column as unpacked: the file may hold images, or be packed very tight.
    cells: list[object] = []
    size = 0
    with _open_parquet(path) as file:
        for batch in file.iter_batches(BATCH_ROWS, columns=[name], use_threads=False):
            size += batch.nbytes + POINTER_BYTES * batch.num_rows
            _check_size(size, f"Column {name!r} of {path}")
            cells += batch.column(0).to_pylist()
    return cells


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:

    try:
        stream = path.open("rb")
    except OSError as error:
        raise _unreadable(path, error) from error
    try:
        with stream:
            yield pyarrow.parquet.ParquetFile(stream)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut off or is not Parquet. Copy or export it again."
        ) from error
