"""Printing text so that it stays text: no markup, no control sequences."""

from collections.abc import Iterable, Sequence

from aewc.core.text import escape_unprintable


def say(text: str = "") -> None:
    print(escape_unprintable(text))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is of labels, the others of figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(Text(escape_unprintable(title)), justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    Console().print(table)
