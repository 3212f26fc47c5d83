"""A user's prompts: one column of a source, without blanks or repeats."""

from dataclasses import dataclass
from pathlib import Path

from aewc.core.errors import InputError
from aewc.corpus.sources import read_tables
from aewc.corpus.table import PromptTable, name_key

USUAL_NAMES = frozenset({"prompt", "caption", "text", "prompts", "captions", "texts"})


@dataclass(frozen=True)
class PromptFile:
    prompts: list[str]
    """Distinct, in file order, and as typed."""
    repeats: int
    comments: int
    column: str | None
    """The column's name, or its number where it has none. None for a plain list."""


def read_prompts(source: str | Path, column: str | None = None) -> PromptFile:
    """Read a file, or a Hub data set named `owner/name` or `owner/name:split`.

    A `Path` is always a file. `column` is a name or a number counted from 1.
    """
    by_number = column is not None and _number(column) is not None
    names = USUAL_NAMES if column is None or by_number else USUAL_NAMES | {name_key(column)}
    tables = read_tables(source, names, tabular=column is not None)
    texts: list[str] = []
    for table in tables:
        index = _usual_column(table) if column is None else _chosen_column(table, column)
        texts += filter(None, table.texts(index))
    if not texts:
        raise InputError(
            f"{source} holds no prompts: its rows are blank or comments. "
            "Add some, or choose another column with --column."
        )
    prompts = list(dict.fromkeys(texts))
    return PromptFile(
        prompts,
        repeats=len(texts) - len(prompts),
        comments=sum(table.comments for table in tables),
        column=table.name(index) if table.has_header or table.width > 1 else None,
    )


def _usual_column(table: PromptTable) -> int:
    found = [0] if table.width == 1 else table.find(USUAL_NAMES)
    if len(found) != 1:
        raise _choose_again(table, f"Cannot tell which column of {table.origin} holds the prompts")
    return found[0]


def _chosen_column(table: PromptTable, column: str) -> int:
    found = table.find({name_key(column)})
    found = [index for index in found if table.name(index) == column] or found
    if len(found) == 1:
        return found[0]
    number = _number(column)
    if number is not None and 1 <= number <= table.width:
        return number - 1
    count = "more than one" if found else "no"
    raise _choose_again(table, f"{table.origin} has {count} column {column!r}")


def _number(column: str) -> int | None:
    return int(column) if column.isdecimal() else None


def _choose_again(table: PromptTable, cause: str) -> InputError:
    return InputError(
        f"{cause}. Choose one with --column, by name or number.\n{table.describe_columns()}"
    )
