"""The commands report and study."""

from dataclasses import dataclass, fields
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, command, option
from aewc.cli.output import emit, say, say_table
from aewc.core.errors import AewcError
from aewc.experiments.studies.settings import StudySettings
from aewc.planting.settings import RunSettings
lazy from aewc.reporting.report import Report


def _show_report(report: Report) -> None:
    for table in report.tables:
        say(f"{table.title} (mean ± sd over seeds)")
        say_table(table.header, table.rows, labels=table.label_columns)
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
    emit(aewc.report(folder, overwrite=overwrite), as_json, _show_report)


@dataclass(frozen=True, kw_only=True)
class _StudyFlags(RunSettings, StudySettings):
    pass


@command(_StudyFlags, without=("more_backdoors",), axes=[item.name for item in fields(RunSettings)])
def study(
    out: Annotated[Path, option("DIR", "Studies in one folder share runs.")],
    source: Annotated[str | None, typer.Argument(metavar="[NAME|FILE.toml]")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, with their time and disk.")
    ] = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run a grid of runs and report on it. Repeat the command to finish it.

    Built in: in-domain, ablation, ood, lambda-sweep, sensitivity, importance, experts,
    experts-ood, and paper for all of them. A flag for a setting that the study varies pins it.

    Several values of a run's flag are an axis of the grid, with or without a study's name:
    repeat the flag or, for numbers and names, write --lambda0 0.09,0.9.
    """
    result = aewc.study(source, out=out, dry_run=dry_run, **settings)
    emit(result, as_json, _show_plan if dry_run else _show_result)
    if result.failed:
        raise typer.Exit(AewcError.exit_status)


def _describe(run: Any) -> str:
    axes = "".join(f", {name} {value}" for name, value in run.axes.items() if value is not None)
    return f"{run.run}  {run.label}{axes}, seed {run.seed}"


def _show_left_out(result: Any) -> None:
    for part, reason in result.left_out.items():
        say(f"Left out {part}: {reason}")


def _show_plan(result: Any) -> None:
    for run in result.listing:
        say(f"{'done ' if run.finished else 'to do'}  {_describe(run)}  ({', '.join(run.parts)})")
    _show_left_out(result)
    say(f"{result.runs:,} runs, {result.runs - result.reused:,} of them still to do.")
    say(
        f"They need about {timedelta(seconds=round(result.estimated_seconds))} (h:mm:ss) with one "
        f"worker on this machine, and {result.estimated_bytes / 1e6:,.1f} MB of disk."
    )


def _show_result(result: Any) -> None:
    for run in result.listing:
        if run.error:
            say(f"Failed: {_describe(run)}: {' '.join(run.error.splitlines())}")
    _show_left_out(result)
    say(f"{result.runs} runs: {result.ran} ran, {result.reused} reused, {result.failed} failed.")
    if result.report:
        _show_report(result.report)
