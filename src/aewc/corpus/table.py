"""The one shape that every file format is read into."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from aewc.core.errors import InputError

MAX_PROMPT_LENGTH = 131_072  # the csv module's limit on a cell
MAX_LISTED_COLUMNS = 20
PREVIEW_LENGTH = 30


def name_key(name: str) -> str:
    """A column's name as it is matched: in lower case, without surrounding space."""
    return name.strip().casefold()


@dataclass(frozen=True)
class PromptTable:
    """The columns of one file, whatever its format."""

    origin: str
    labels: Sequence[str]
    """The columns' names or, where they have none, the first row."""
    has_header: bool
    cells: Callable[[int], Sequence[object]]
    """Reads one column, so that the others need never be loaded."""
    comments: int = 0

    @property
    def width(self) -> int:
        return len(self.labels)

    def find(self, keys: Collection[str]) -> list[int]:
        names = self.labels if self.has_header else []
        return [index for index, name in enumerate(names) if name_key(name) in keys]

    def name(self, index: int) -> str:
        return self.labels[index].strip() if self.has_header else str(index + 1)

    def texts(self, index: int) -> list[str]:
        """A column with one string a row, which is empty where the cell is blank."""
        texts = []
        for row, cell in enumerate(self.cells(index), 1):
            if cell is not None and not isinstance(cell, str):
                raise InputError(
                    f"{self.origin}: row {row} of column {self.name(index)!r} holds a value of "
                    f"type {type(cell).__name__}. Use a column with one text a row."
                )
            if cell and len(cell) > MAX_PROMPT_LENGTH:
                raise InputError(
                    f"{self.origin}: row {row} has {len(cell):,} characters, and a prompt may "
                    f"have {MAX_PROMPT_LENGTH:,}. Put each prompt on a line of its own."
                )
            texts.append(cell if cell and not cell.isspace() else "")
        try:
            "".join(texts).encode()
        except UnicodeEncodeError as error:  # JSON can spell it, and no tokenizer takes it.
            raise InputError(
                f"{self.origin} holds half of a character ({error.object[error.start]!a}), "
                "as a cut-off emoji leaves. Remove it."
            ) from error
        return texts

    def describe_columns(self) -> str:
        listed = [
            f"{number} {_preview(label)!r}"
            for number, label in enumerate(self.labels[:MAX_LISTED_COLUMNS], 1)
        ]
        if self.width > MAX_LISTED_COLUMNS:
            listed.append(f"and {self.width - MAX_LISTED_COLUMNS} more")
        lead = "Its columns are" if self.has_header else "It has no header; its columns begin"
        return f"{lead}: {', '.join(listed)}."


def list_table(origin: str, cells: Sequence[object], comments: int = 0) -> PromptTable:
    return PromptTable(origin, [str(cells[0]) if cells else ""], False, lambda _: cells, comments)


def _preview(label: str) -> str:
    return label if len(label) <= PREVIEW_LENGTH else f"{label[:PREVIEW_LENGTH]}..."
