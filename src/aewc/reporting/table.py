"""A table, and its CSV, Markdown and LaTeX."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from aewc.reporting.measures import Measure
from aewc.reporting.stats import Estimate
from aewc.reporting.text import for_csv, for_latex, for_markdown

_LONGEST_UNWRAPPED = 50


@dataclass(frozen=True)
class Number:
    """A cell of figures. In CSV each of `numbers` is a column, its name added to the column's."""

    text: str
    numbers: dict[str, float | None] = field(default_factory=dict)
    detail: str = ""


Cell = str | Number
NO_NUMBER = Number("–")


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: dict[str, str]  # the name in CSV, and the heading elsewhere
    rows: list[list[Cell]]
    note: str = ""
    # Whether Markdown and LaTeX have the cells' details too. The page always does.
    prints_details: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [isinstance(cell, Number) for cell in self.rows[0]]

    def files(self) -> dict[str, str]:
        formats = {"csv": self.csv, "md": self.markdown, "tex": self.latex}
        return {f"{self.name}.{suffix}": write() for suffix, write in formats.items()}

    def csv(self) -> str:
        columns: dict[str, dict[str, None]] = {key: {} for key in self.columns}
        records = []
        for row in self.rows:
            record: dict[str, str] = {}
            for key, cell in zip(self.columns, row, strict=True):
                fields = _csv_fields(key, cell)
                columns[key] |= dict.fromkeys(fields)
                record |= fields
            records.append(record)
        names = [name for key, found in columns.items() for name in found or [key]]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(for_csv, names))
        writer.writerows([record.get(name, "") for name in names] for record in records)
        return text.getvalue()

    def markdown(self) -> str:
        header, *rows = self._printed(for_markdown, str)
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        blocks = [f"**{for_markdown(self.title)}**", "\n".join(lines), for_markdown(self.note)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def latex(self) -> str:
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._printed(for_latex, _latex_number)
        )
        alignment = "".join(map(_latex_alignment, zip(*self.rows, strict=True)))
        caption = for_latex(f"{self.title}. {self.note}".strip())
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _printed(
        self, text: Callable[[str], str], number: Callable[[str], str]
    ) -> Iterator[list[str]]:
        def printed(cell: Cell) -> str:
            if isinstance(cell, str):
                return text(cell)
            return number(f"{cell.text} {cell.detail * self.prints_details}".strip())

        yield [text(title) for title in self.columns.values()]
        yield from ([printed(cell) for cell in row] for row in self.rows)


def _latex_alignment(column: tuple[Cell, ...]) -> str:
    if isinstance(column[0], Number):
        return "r"
    return "p{8cm}" if any(len(str(cell)) > _LONGEST_UNWRAPPED for cell in column) else "l"


def _latex_number(text: str) -> str:
    return for_latex(text.replace("-", "−"))


def _csv_fields(key: str, cell: Cell) -> dict[str, str]:
    if isinstance(cell, str):
        return {key: for_csv(cell)}
    return {
        f"{key}_{name}" if name else key: "" if value is None else f"{value:z.9g}"
        for name, value in cell.numbers.items()
    }


def count_cell(count: int) -> Number:
    return Number(str(count), {"": count})


def value_cell(measure: Measure, value: float | None) -> Number:
    return NO_NUMBER if value is None else Number(measure.show(value), {"": value})


def mean_cell(measure: Measure, found: Estimate | None) -> Number:
    if found is None:
        return NO_NUMBER
    spread = "" if found.sd is None else f" ± {measure.show(found.sd)}"
    return Number(measure.show(found.mean) + spread, _numbers(found), interval_text(measure, found))


def difference_cell(measure: Measure, found: Estimate | None) -> Number:
    if found is None:
        return NO_NUMBER
    effect = found.effect_size
    details = [interval_text(measure, found, signed=True)]
    details += [] if effect is None else [f"d = {effect:z.1f}"]
    numbers = _numbers(found) | {"effect_size": effect}
    return Number(measure.show(found.mean, signed=True), numbers, " ".join(details))


def interval_text(measure: Measure, found: Estimate, *, signed: bool = False) -> str:
    if found.low is None or found.high is None:
        return ""
    return f"[{measure.show(found.low, signed=signed)}, {measure.show(found.high, signed=signed)}]"


def _numbers(found: Estimate) -> dict[str, float | None]:
    return {"mean": found.mean, "sd": found.sd, "low": found.low, "high": found.high}
