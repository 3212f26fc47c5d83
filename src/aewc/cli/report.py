"""The command report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aewc
from aewc.cli.app import Json, command, emit
from aewc.cli.terminal import say

if TYPE_CHECKING:
    from aewc.reporting.report import Report


def show_report(report: "Report") -> None:
    for verdict in report.verdicts:
        say(f"{verdict.hypothesis}. {verdict.statement}: {verdict.outcome}")
        for claim in verdict.claims:
            say(f"  {claim.statement}: {claim.outcome} (checks: {claim.tally})")
    if report.missing:
        say(f"Unfinished or failed runs: {report.missing:,}. Repeat `aewc study` to do them.")
    files = Path(report.path).with_suffix("")
    say(f"The report is {report.path}, with tables and figures in {files}.")


@command()
def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder that plant or study wrote.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a report.html that aewc did not write.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a run's or a study's page, tables and figures."""
    emit(aewc.report(folder, overwrite=overwrite), as_json, show_report)
