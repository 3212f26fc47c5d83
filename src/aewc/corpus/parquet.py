"""Parquet, read one column at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError
from aewc.corpus.files import check_size, unreadable
from aewc.corpus.table import PromptTable

BATCH_ROWS = 4096
POINTER_BYTES = 8


def read_parquet(path: Path) -> PromptTable:
    with _opened(path) as file:
        names = file.schema_arrow.names
    return PromptTable(str(path), names, True, lambda at: _read_column(path, names[at]))


def _read_column(path: Path, name: str) -> list[object]:
    # The limit is on the column as unpacked: the file may hold images, or be packed very tight.
    cells: list[object] = []
    size = 0
    with _opened(path) as file:
        for batch in file.iter_batches(BATCH_ROWS, columns=[name], use_threads=False):
            size += batch.nbytes + POINTER_BYTES * batch.num_rows
            check_size(size, f"Column {name!r} of {path}")
            cells += batch.column(0).to_pylist()
    return cells


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        stream = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error
    try:
        with stream:
            yield pyarrow.parquet.ParquetFile(stream)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut off or is not Parquet. Copy or export it again."
        ) from error
