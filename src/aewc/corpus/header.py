"""Where a CSV or TSV table begins, and whether its first row is a header."""

import re
from collections import Counter
from collections.abc import Collection

from aewc.corpus.table import name_key

Row = list[str]

MAX_TITLE_ROWS = 20
MAX_TITLES_LIKE_DATA = 2
MAX_LABEL_WORDS = 3
NOT_A_NUMBER = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "infinity"}


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def named_header(rows: list[Row], names: Collection[str]) -> int | None:
    """The widest row that holds one of the names and has only titles above it."""
    candidates = [
        index
        for index, row in enumerate(rows[:MAX_TITLE_ROWS])
        if _holds_name(row, names)
        and _follows_titles(row, rows[:index])
        and not _is_named_title(row, rows[index + 1 :], names)
    ]
    return max(candidates, key=lambda index: filled(rows[index]), default=None)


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


def _holds_name(row: Row, names: Collection[str]) -> bool:
    return any(name_key(cell.lstrip("#")) in names for cell in row)


def _follows_titles(row: Row, above: list[Row]) -> bool:
    """Under rows of its own shape, a cell that reads "text" is data and not a column's name."""
    alike = [title for title in above if len(title) == len(row) and filled(title) >= filled(row)]
    if not alike:
        return True
    set_apart = not filled(above[-1]) or filled(row) == 1
    return set_apart and len(alike) <= MAX_TITLES_LIKE_DATA and _is_all_labels(row)


def _is_named_title(row: Row, below: list[Row], names: Collection[str]) -> bool:
    """Whether a lone "Prompts" is a title: another header or a wider table follows it."""
    below = [later for later in below if filled(later)]
    if filled(row) > 1 or not row[0].strip() or not below:
        return False
    return _holds_name(below[0], names) or all(
        filled(later) > 1 and len(later) == len(below[0]) and not later[1].startswith(" ")
        for later in below
    )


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
    if not below or any(map(_is_number, first)):
        return False
    columns = list(zip(first, zip(*below, strict=True), strict=False))
    if any(_can_name_numbers(top) and all(map(_is_number, cells)) for top, cells in columns):
        return True
    if not _is_all_labels(first):
        return False
    if any(re.split(r"[\s_]", name_key(cell))[-1] in names for cell in first):
        return True
    if len(first) == 1:
        # Only a lone word over sentences can be told from a short first prompt.
        return _words(first[0]) == 1 and all(_words(row[0]) >= MAX_LABEL_WORDS for row in below)
    return not any(top in cells for top, cells in columns if top.strip()) and any(
        _mean_words(cells) > 2 * max(_words(top), 1) for top, cells in columns
    )


def _is_all_labels(row: Row) -> bool:
    return all(_words(cell) <= MAX_LABEL_WORDS and not _is_number(cell) for cell in row)


def _can_name_numbers(cell: str) -> bool:
    """False for what stands in for a number in a row of data: "NaN", "#REF!", "about 3"."""
    return name_key(cell) not in NOT_A_NUMBER and re.search(r"[\d!?]", cell) is None


def _words(cell: str) -> int:
    return len(cell.split())


def _mean_words(cells: Collection[str]) -> float:
    return sum(map(_words, cells)) / len(cells)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d[\d.,]*\s*", cell) is not None
