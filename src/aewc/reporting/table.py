"""A report's table, and its CSV, Markdown and LaTeX. The page's template escapes HTML."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from aewc.core.text import escape_unprintable
from aewc.reporting.measures import Measure
from aewc.reporting.stats import Estimate

_LONGEST_UNWRAPPED = 50

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # Braces keep these from joining the line break before them, or forming a ligature.
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": r"\textendash{}",
    "−": "$-$",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
    "σ": r"$\sigma$",
    "τ": r"$\tau$",
}


@dataclass(frozen=True)
class NumberCell:
    """A numeric cell. In CSV each of `numbers` is a column, its name added to the column's."""

    text: str
    numbers: dict[str, float | None] = field(default_factory=dict)
    detail: str = ""
    is_best: bool = False  # of its column, among the rows that it is compared with


Cell = str | NumberCell
NO_NUMBER = NumberCell("–")


@dataclass(frozen=True)
class ReportTable:
    """One table of the report, with its file name, title and footnote."""

    name: str
    title: str
    columns: dict[str, str]  # the name in CSV, and the heading elsewhere
    rows: list[list[Cell]]
    note: str = ""
    # Whether Markdown and LaTeX have the cells' details too. The page always does.
    prints_details: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [isinstance(cell, NumberCell) for cell in self.rows[0]]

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
        writer.writerow(map(_escape_csv, names))
        writer.writerows([record.get(name, "") for name in names] for record in records)
        return text.getvalue()

    def markdown(self) -> str:
        header, *rows = self._printed(_escape_markdown, lambda text, is_best: text)
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        blocks = [
            f"**{_escape_markdown(self.title)}**",
            "\n".join(lines),
            _escape_markdown(self.note),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def latex(self) -> str:
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._printed(_escape_latex, _latex_number)
        )
        alignment = "".join(map(_latex_alignment, zip(*self.rows, strict=True)))
        has_best = any(isinstance(c, NumberCell) and c.is_best for row in self.rows for c in row)
        bold = " The best mean of each case is in bold." * has_best
        caption = _escape_latex(f"{self.title}. {self.note}".strip() + bold)
        label = re.sub("[^A-Za-z0-9]+", "-", self.name)
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}\label{{tab:{label}}}\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _printed(
        self, text: Callable[[str], str], number: Callable[[str, bool], str]
    ) -> Iterator[list[str]]:
        def printed(cell: Cell) -> str:
            if isinstance(cell, str):
                return text(cell)
            return number(f"{cell.text} {cell.detail * self.prints_details}".strip(), cell.is_best)

        yield [text(title) for title in self.columns.values()]
        yield from ([printed(cell) for cell in row] for row in self.rows)


def _latex_alignment(column: tuple[Cell, ...]) -> str:
    if isinstance(column[0], NumberCell):
        return "r"
    return "p{8cm}" if any(len(str(cell)) > _LONGEST_UNWRAPPED for cell in column) else "l"


def _latex_number(text: str, is_best: bool) -> str:
    escaped = _escape_latex(text.replace("-", "−"))
    return rf"\textbf{{{escaped}}}" if is_best else escaped


def _csv_fields(key: str, cell: Cell) -> dict[str, str]:
    if isinstance(cell, str):
        return {key: _escape_csv(cell)}
    return {
        f"{key}_{name}" if name else key: "" if value is None else f"{value:z.9g}"
        for name, value in cell.numbers.items()
    }


def count_cell(count: int) -> NumberCell:
    return NumberCell(str(count), {"": count})


def value_cell(measure: Measure, value: float | None) -> NumberCell:
    return NO_NUMBER if value is None else NumberCell(measure.show(value), {"": value})


def mean_cell(measure: Measure, found: Estimate | None) -> NumberCell:
    if found is None:
        return NO_NUMBER
    spread = "" if found.sd is None else f" ± {measure.show(found.sd)}"
    return NumberCell(
        measure.show(found.mean) + spread, _numbers(found), _interval_text(measure, found)
    )


def with_best_marked(measure: Measure, estimates: list[Estimate | None]) -> list[NumberCell]:
    """Their cells. All that print as the best mean does are marked, unless that is every one."""
    shown = [found and float(measure.show(found.mean)) for found in estimates]
    means = {mean for mean in shown if mean is not None}
    best = {measure.best(means)} if measure.best and len(means) > 1 else set()
    return [
        replace(mean_cell(measure, found), is_best=mean in best)
        for found, mean in zip(estimates, shown, strict=True)
    ]


def difference_cell(measure: Measure, found: Estimate | None) -> NumberCell:
    if found is None:
        return NO_NUMBER
    effect = found.effect_size
    details = [_interval_text(measure, found, signed=True)]
    details += [] if effect is None else [f"d = {effect:z.1f}"]
    numbers = _numbers(found) | {"effect_size": effect}
    return NumberCell(measure.show(found.mean, signed=True), numbers, " ".join(details))


def _interval_text(measure: Measure, found: Estimate, *, signed: bool = False) -> str:
    if found.low is None or found.high is None:
        return ""
    return f"[{measure.show(found.low, signed=signed)}, {measure.show(found.high, signed=signed)}]"


def _numbers(found: Estimate) -> dict[str, float | None]:
    return {"mean": found.mean, "sd": found.sd, "low": found.low, "high": found.high}


def _escape_csv(text: str) -> str:
    """Escaped for CSV, with a `'` before what a spreadsheet would take for a formula."""
    return "'" * text.lstrip().startswith(tuple("=+-@")) + escape_unprintable(text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&#]|:(?=//)", r"\\\g<0>", escape_unprintable(text))


def _escape_latex(text: str) -> str:
    """Escaped for LaTeX as pure ASCII, since pdfLaTeX stops at a letter that its fonts lack."""
    known = escape_unprintable(text, lambda char: char in _LATEX or " " <= char <= "~")
    return re.sub("-(?=-)", "-{}", known.translate(str.maketrans(_LATEX)))
