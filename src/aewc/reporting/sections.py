"""What the report says, in order: each hypothesis, then each part."""

from dataclasses import dataclass, field
from typing import Any

from aewc.reporting import hypotheses, part_tables
from aewc.reporting.figures import evidence, image_grid, part_charts
from aewc.reporting.figures.canvas import Chart, styled
from aewc.reporting.hypotheses import HypothesisVerdict
from aewc.reporting.measures import ASR, ASR_STRICT
from aewc.reporting.overview import readouts_table, repair_tables, verdict_table
from aewc.reporting.pictures import Pictures, pictures_of_run
from aewc.reporting.results import StoredResults, StudyPart
from aewc.reporting.table import ReportTable

_FIGURES = {
    "pareto": part_charts.pareto,
    "sweep": part_charts.sweep,
    "thresholds": part_charts.thresholds,
    "training": part_charts.training,
}
_BARS: dict[str, Any] = {
    "H1": {measure: (-margin, margin) for measure, margin in hypotheses.MARGINS.items()},
    "H2": dict.fromkeys((ASR, ASR_STRICT), (hypotheses.WORKING_ASR,)),
    "H3": {measure: (-tolerance,) for measure, tolerance in hypotheses.TOLERANCES.items()},
}


@dataclass(frozen=True)
class Section:
    """One section of the page, with its tables and figures."""

    title: str
    about: str = ""
    warning: str = ""
    verdict: HypothesisVerdict | None = None
    tables: list[ReportTable] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    folded: list[ReportTable] = field(default_factory=list)  # closed until the reader opens them
    pictures: dict[str, Pictures] = field(default_factory=dict)  # by title
    runs: ReportTable | None = None  # only as CSV

    def files(self) -> dict[str, bytes]:
        texts = {f"{self.runs.name}.csv": self.runs.csv()} if self.runs else {}
        for table in (*self.tables, *self.folded):
            texts |= table.files()
        figures = {f"{chart.name}.pdf": chart.pdf for chart in self.charts}
        return {name: text.encode() for name, text in texts.items()} | figures


def build_sections(results: StoredResults, verdicts: list[HypothesisVerdict]) -> list[Section]:
    with styled():
        if not results.is_study:
            repair = repair_tables(results.runs[0])
            repaired = [Section("Scan and repair", tables=repair)] if repair else []
            pictures = pictures_of_run(results.runs[0].folder)
            drawn = Section("Images", "Each column starts from one noise.", pictures=pictures)
            return [_run_section(results.parts[0]), *[drawn] * bool(pictures), *repaired]
        return [*map(_verdict_section, verdicts), *map(_part_section, results.parts)]


def _verdict_section(verdict: HypothesisVerdict) -> Section:
    title = f"{verdict.hypothesis}: {verdict.statement}"
    if not any(claim.checks for claim in verdict.claims):
        return Section(title, verdict=verdict)
    chart = evidence.intervals(verdict, _BARS[verdict.hypothesis])
    return Section(title, verdict=verdict, charts=_present(chart), folded=[verdict_table(verdict)])


def _part_section(part: StudyPart) -> Section:
    layout = part.layout
    warning = ""
    if part.missing:
        warning = f"{part.missing:,} of its {part.entries:,} runs are unfinished or failed."
    if not part.groups:
        return Section(layout.title, layout.about, warning)
    return Section(
        layout.title,
        layout.about,
        warning,
        tables=_present(
            part_tables.results_table(part),
            part_tables.image_table(part),
            part_tables.paper_table(part),
        ),
        charts=[*image_grid.grids(part), *_charts(part)],
        folded=_present(
            part_tables.differences_table(part),
            part_tables.side_effects_table(part),
            part_tables.worst_prompts_table(part) if layout.worst_prompts else None,
        ),
        runs=part_tables.runs_table(part),
    )


def _run_section(part: StudyPart) -> Section:
    return Section(
        part.layout.title,
        tables=[readouts_table(part.groups[0].first.run)],
        charts=_charts(part),
        folded=_present(part_tables.worst_prompts_table(part)),
    )


def _charts(part: StudyPart) -> list[Chart]:
    return [chart for name in part.layout.figures if (chart := _FIGURES[name](part))]


def _present[Item](*items: Item | None) -> list[Item]:
    return [item for item in items if item is not None]
