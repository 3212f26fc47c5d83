"""Printing text so that it stays text: no markup, no control sequences."""

import unicodedata
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        f"<U+{ord(char):04X}>"
        if unicodedata.category(char)[0] == "C" or char in "\u2028\u2029"
        else char
        for char in text
    )


def say(text: str = "") -> None:
    print(printable(text))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is of labels, the others of figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
