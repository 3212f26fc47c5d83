"""Where a CSV or TSV table begins, and whether its first row is a header."""

import re
from collections import Counter
from collections.abc import Collection

from aewc.corpus.table import name_key

Row = list[str]

MAX_TITLE_ROWS = 20
MAX_LABEL_WORDS = 3


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def named_header(rows: list[Row], names: Collection[str]) -> int | None:
    """The first row that holds one of the names, if only titles stand above it."""
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if not any(name_key(cell.lstrip("#")) in names for cell in row):
            continue
        # Under rows of its own shape, a cell that reads "text" is data.
        above = rows[:index]
        if not above or not filled(above[-1]) or filled(row) == 1:
            return index
        if all(filled(title) < filled(row) or len(title) != len(row) for title in above):
            return index
    return None


def locate(rows: list[Row], names: Collection[str]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header."""
    named = named_header(rows, names)
    if named is not None:
        return named, True
    width = usual_width(rows)
    starts = (index for index in range(len(rows)) if not _is_title(rows, index, width))
    start = next(starts, 0)
    below = [row for row in rows[start + 1 :] if filled(row) and len(row) == width]
    return start, _reads_as_header(rows[start], below, names)


def _is_title(rows: list[Row], index: int, width: int) -> bool:
    row = rows[index]
    if filled(row) != 1 or width == 1:
        return not filled(row)
    # A spreadsheet pads a title to the table's width, and then only its setting gives it away.
    return len(row) < width or any(
        not filled(later) or (width > 2 and filled(later) == width)
        for later in rows[index + 1 : index + 3]
    )


def _reads_as_header(first: Row, below: list[Row], names: Collection[str]) -> bool:
    if not below or any(_is_number(cell) for cell in first):
        return False
    columns = list(zip(first, zip(*below, strict=True), strict=False))
    if any(top.strip() and all(map(_is_number, cells)) for top, cells in columns):
        return True
    if any(_words(cell) > MAX_LABEL_WORDS for cell in first):
        return False
    if any(re.split(r"[\s_]", name_key(cell))[-1] in names for cell in first):
        return True
    # Alone in its row, a short first prompt could not be told from a label.
    return (
        len(first) > 1
        and not any(top in cells for top, cells in columns if top.strip())
        and any(_mean_words(cells) > 2 * max(_words(top), 1) for top, cells in columns)
    )


def _words(cell: str) -> int:
    return len(cell.split())


def _mean_words(cells: Collection[str]) -> float:
    return sum(map(_words, cells)) / len(cells)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d[\d.,]*\s*", cell) is not None
