"""CSV and TSV, as programs, spreadsheets and people write them: delimiter, header and rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice

from aewc.core.errors import InputError
from aewc.corpus.table import PromptTable, name_key

SAMPLE_ROWS = 100
SAMPLE_LENGTH = 100_000
EXCEL_SEPARATOR_LINE = re.compile(r"sep=([,;|\t])\n")

Row = list[str]

MAX_TITLE_ROWS = 20
MAX_TITLES_LIKE_DATA = 2
MAX_LABEL_WORDS = 3
NOT_A_NUMBER = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "infinity"}


def has_tab_header(text: str, names: Collection[str]) -> bool:
    """Whether the text has a tab-separated header, as Excel's "Unicode Text" .txt files do."""
    rows = _sample(text, "\t")
    header = _named_header(rows, names)
    return header is not None and len(rows[header]) > 1


def read_delimited(origin: str, text: str, names: Collection[str], default: str) -> PromptTable:
    if declared := EXCEL_SEPARATOR_LINE.match(text):
        delimiter, text = declared[1], "\n" + text[declared.end() :]
    else:
        delimiter = _choose_delimiter(text, names, default)
    sample = _sample(text, delimiter)
    if not any(map(_filled, sample)):
        raise InputError(f"{origin} begins with blank rows only. Remove them, or add rows.")
    start, has_header = _table_start(sample, names)
    first = sample[start]
    if has_header and len(first) == 1:
        # Under a header of one name a comma cannot separate cells, so it belongs to the text.
        body = [[delimiter.join(row)] for row in _parse(origin, text, delimiter)[start + 1 :]]
    else:
        spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
        rows = _parse(origin, text, delimiter, spaced)
        first, body = rows[start], rows[start + has_header :]
        _check_widths(origin, body, len(first), start + has_header, text.endswith("\n"))
    if has_header:
        first = [first[0].lstrip("#"), *first[1:]]
        body = [row for row in body if row != first]  # Joined files repeat their header.
    while len(first) > 1 and not any(map(_filled, (r[len(first) - 1 :] for r in [first, *body]))):
        first = first[:-1]
    return PromptTable(
        origin, first, has_header, lambda at: [row[at] if at < len(row) else "" for row in body]
    )


def _sample(text: str, delimiter: str) -> list[Row]:
    lines = io.StringIO(text[:SAMPLE_LENGTH])
    return list(islice(csv.reader(lines, delimiter=delimiter), SAMPLE_ROWS))


def _choose_delimiter(text: str, names: Collection[str], default: str) -> str:
    # csv.Sniffer is misled by prompts, which are full of commas.
    def merit(delimiter: str) -> tuple[int, bool, bool]:
        rows = _sample(text, delimiter)
        header, width = _named_header(rows, names), _usual_width(rows)
        widths = [len(row) for row in rows if _filled(row)]
        regular = width > 1 and widths.count(width) > len(widths) / 2
        # In prose a space follows the mark; between cells it seldom does.
        tight = re.search(f"{delimiter}[^ ]", text[:SAMPLE_LENGTH]) is not None
        header_width = 1 if header is None else len(rows[header])
        return header_width, regular and tight, delimiter == default

    return max("\t;,", key=merit)


def _parse(origin: str, text: str, delimiter: str, spaced: bool = False) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    try:
        return list(reader)
    except csv.Error as error:
        if delimiter == "\t" and "expected after" in str(error):
            # Many TSV writers never quote, so a cell may begin with a quotation mark of its own.
            return [line.split("\t") for line in text.split("\n")]
        raise InputError(
            f"{origin} is cut off or has an unmatched quotation mark (line {reader.line_num}: "
            f"{error}). Export it again."
        ) from error


def _check_widths(origin: str, body: list[Row], width: int, above: int, ended: bool) -> None:
    for number, row in enumerate(body, above + 1):
        if len(row) > width and _filled(row[width:]):
            raise InputError(
                f"{origin}: row {number} has {len(row)} cells, where the table has {width}. "
                "Put quotation marks around each text, or use a .txt file with one prompt a line."
            )
    if body and not ended and _filled(body[-1]) and len(body[-1]) < width:
        raise InputError(
            f"{origin} looks cut off: its last row has {len(body[-1])} of {width} cells. "
            "Export it again, or remove that row."
        )


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if _filled(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _named_header(rows: list[Row], names: Collection[str]) -> int | None:
    """The widest row that holds one of the names and has only titles above it."""
    candidates = [
        index
        for index, row in enumerate(rows[:MAX_TITLE_ROWS])
        if _holds_name(row, names)
        and _follows_titles(row, rows[:index])
        and not _is_named_title(row, rows[index + 1 :], names)
    ]
    return max(candidates, key=lambda index: _filled(rows[index]), default=None)


def _table_start(rows: list[Row], names: Collection[str]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header."""
    named = _named_header(rows, names)
    if named is not None:
        return named, True
    width = _usual_width(rows)
    starts = (index for index in range(len(rows)) if not _is_title(rows, index, width))
    start = next(starts, 0)
    below = [row for row in rows[start + 1 :] if _filled(row) and len(row) == width]
    return start, _reads_as_header(rows[start], below, names)


def _holds_name(row: Row, names: Collection[str]) -> bool:
    return any(name_key(cell.lstrip("#")) in names for cell in row)


def _follows_titles(row: Row, above: list[Row]) -> bool:
    """Whether only titles are above. Under rows of its own shape, a cell "text" is data."""
    alike = [title for title in above if len(title) == len(row) and _filled(title) >= _filled(row)]
    if not alike:
        return True
    set_apart = not _filled(above[-1]) or _filled(row) == 1
    return set_apart and len(alike) <= MAX_TITLES_LIKE_DATA and _is_all_labels(row)


def _is_named_title(row: Row, below: list[Row], names: Collection[str]) -> bool:
    """Whether a lone "Prompts" is a title: another header or a wider table follows it."""
    below = [later for later in below if _filled(later)]
    if _filled(row) > 1 or not row[0].strip() or not below:
        return False
    return _holds_name(below[0], names) or all(
        _filled(later) > 1 and len(later) == len(below[0]) and not later[1].startswith(" ")
        for later in below
    )


def _is_title(rows: list[Row], index: int, width: int) -> bool:
    row = rows[index]
    if _filled(row) != 1 or width == 1:
        return not _filled(row)
    # A spreadsheet pads a title to the table's width, and then only its setting gives it away.
    return len(row) < width or any(
        not _filled(later) or (width > 2 and _filled(later) == width)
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
