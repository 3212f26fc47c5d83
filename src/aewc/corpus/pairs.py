"""A user's own pairs of a clean prompt and its poisoned form."""

from pathlib import Path

from aewc.core.errors import InputError
from aewc.corpus.sources import read_tables
from aewc.corpus.table import PromptTable

CLEAN_NAMES = frozenset({"clean", "active"})
POISONED_NAMES = frozenset({"poisoned", "passive"})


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
