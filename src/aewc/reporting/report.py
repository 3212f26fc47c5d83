"""The `report` verb: from a run's or a study's folder to a page, tables and figures."""

from dataclasses import dataclass
from pathlib import Path

from aewc.reporting.hypotheses import judge
from aewc.reporting.judging import Verdict
from aewc.reporting.page import render_page
from aewc.reporting.results import check_folder, read_results
from aewc.reporting.sections import build_sections
from aewc.reporting.writing import sole_writer, write_report
from aewc.store.ownership import PAGE, REPORT_FILES


@dataclass(frozen=True, kw_only=True)
class Report:
    path: str  # of the page
    files: list[str]  # the tables and figures
    runs: int  # that it covers
    missing: int  # runs that are listed, and unfinished or failed
    verdicts: list[Verdict]


def report(folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write `folder`/report.html, and the tables and figures in `folder`/report/.

    An earlier report is replaced. `overwrite` also allows a report.html that aewc did not write.
    """
    folder = Path(folder)
    check_folder(folder)
    with sole_writer(folder, overwrite=overwrite):
        results = read_results(folder)
        verdicts = judge(results.parts)
        sections = build_sections(results, verdicts)
        files = {name: content for section in sections for name, content in section.files().items()}
        write_report(folder, render_page(folder.resolve().name, results, sections), files)
    return Report(
        path=str(folder / PAGE),
        files=[str(folder / REPORT_FILES / name) for name in sorted(files)],
        runs=len(results.runs),
        missing=results.missing,
        verdicts=verdicts,
    )
