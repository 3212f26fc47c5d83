"""A user's prompts, or pairs of a clean and a poisoned prompt, without blanks or repeats."""

from dataclasses import dataclass
from pathlib import Path

from aewc.core.errors import InputError
from aewc.corpus.sources import read_tables
from aewc.corpus.table import PromptTable, name_key

PROMPT_COLUMNS = frozenset({"prompt", "caption", "text", "prompts", "captions", "texts"})

CLEAN_NAMES = frozenset({"clean", "active"})
POISONED_NAMES = frozenset({"poisoned", "passive"})


@dataclass(frozen=True)
class PromptFile:
    """The prompts of one file or data set, with counts of the rows that were left out."""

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
    names = PROMPT_COLUMNS if column is None or by_number else PROMPT_COLUMNS | {name_key(column)}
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
    found = [0] if table.width == 1 else table.find(PROMPT_COLUMNS)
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


def read_pairs(source: str | Path) -> list[tuple[str, str]]:
    """The distinct (clean, poisoned) pairs, in file order."""
    pairs = []
    for table in read_tables(source, CLEAN_NAMES | POISONED_NAMES, tabular=True):
        clean, poisoned = map(table.texts, _pair_columns(table))
        if len(clean) != len(poisoned):
            raise InputError(f"The two columns of {table.origin} differ in length. Even them up.")
        for row, pair in enumerate(zip(clean, poisoned, strict=True), 1):
            if all(pair):
                pairs.append(pair)
            elif any(pair):
                raise InputError(
                    f"{table.origin}: data row {row} has only half of a pair. "
                    "Complete the row or remove it."
                )
    if not pairs:
        raise InputError(f"{source} holds no pairs. Add rows of a clean and a poisoned prompt.")
    return list(dict.fromkeys(pairs))


def _pair_columns(table: PromptTable) -> list[int]:
    if not table.has_header and table.width == 2:
        return [0, 1]
    clean, poisoned = table.find(CLEAN_NAMES), table.find(POISONED_NAMES)
    if len(clean) != 1 or len(poisoned) != 1:
        raise InputError(
            f"{table.origin} needs the columns clean and poisoned (or active and passive), "
            f"or just two columns and no header.\n{table.describe_columns()}"
        )
    return clean + poisoned
