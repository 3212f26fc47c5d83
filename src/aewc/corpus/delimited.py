"""CSV and TSV, as programs, spreadsheets and people write them."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice

from aewc.core.errors import InputError
from aewc.corpus.header import Row, filled, locate, named_header, usual_width
from aewc.corpus.table import PromptTable

SAMPLE_ROWS = 100
SAMPLE_LENGTH = 100_000
EXCEL_SEPARATOR_LINE = re.compile(r"sep=([,;|\t])\n")


def has_tab_header(text: str, names: Collection[str]) -> bool:
    """Excel's "Unicode Text" is a tab-separated table in a .txt file."""
    rows = _sample(text, "\t")
    header = named_header(rows, names)
    return header is not None and len(rows[header]) > 1


def read_delimited(origin: str, text: str, names: Collection[str], default: str) -> PromptTable:
    if declared := EXCEL_SEPARATOR_LINE.match(text):
        delimiter, text = declared[1], "\n" + text[declared.end() :]
    else:
        delimiter = _choose_delimiter(text, names, default)
    sample = _sample(text, delimiter)
    if not any(map(filled, sample)):
        raise InputError(f"{origin} begins with blank rows only. Remove them, or add rows.")
    start, has_header = locate(sample, names)
    first = sample[start]
    if has_header and len(first) == 1:
        body = _single_column(origin, text, delimiter, start)
    else:
        spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
        rows = _parse(origin, text, delimiter, spaced)
        first, body = rows[start], rows[start + has_header :]
        _check_widths(origin, body, len(first), start + has_header, text.endswith("\n"))
    if has_header:
        first = [first[0].lstrip("#"), *first[1:]]
        body = [row for row in body if row != first]  # Joined files repeat their header.
    while len(first) > 1 and not any(map(filled, (r[len(first) - 1 :] for r in [first, *body]))):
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
        header, width = named_header(rows, names), usual_width(rows)
        widths = [len(row) for row in rows if filled(row)]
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


def _single_column(origin: str, text: str, delimiter: str, header: int) -> list[Row]:
    """Under a header of one name a comma cannot separate cells, so it belongs to the text."""
    return [[delimiter.join(row)] for row in _parse(origin, text, delimiter)[header + 1 :]]


def _check_widths(origin: str, body: list[Row], width: int, above: int, ended: bool) -> None:
    for number, row in enumerate(body, above + 1):
        if len(row) > width and filled(row[width:]):
            raise InputError(
                f"{origin}: row {number} has {len(row)} cells, where the table has {width}. "
                "Put quotation marks around each text, or use a .txt file with one prompt a line."
            )
    if body and not ended and filled(body[-1]) and len(body[-1]) < width:
        raise InputError(
            f"{origin} looks cut off: its last row has {len(body[-1])} of {width} cells. "
            "Export it again, or remove that row."
        )
