"""The `study` verb: do the runs of a grid that are missing, then report on all of them."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from aewc.core.errors import InputError
from aewc.core.settings import refuse_unused
from aewc.experiments.studies.estimate import estimate_cost
from aewc.experiments.studies.jobs import RunIds, RunJob, make_jobs
from aewc.experiments.studies.sources import make_plan
from aewc.experiments.workers.launch import run_jobs, runs_in_this_process
from aewc.planting.workspace import Workspace
from aewc.reporting.report import Report, report
from aewc.store.output import check_shared_folder
from aewc.store.ownership import PAGE, REPORT_FILES
from aewc.store.studies import StudyEntry, StudyFolder


@dataclass(frozen=True)
class ListedRun:
    """One distinct run of a study, and its state."""

    run: str
    parts: list[str]
    label: str
    axes: dict[str, Any]
    seed: int
    finished: bool
    error: str | None


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """A study's runs, counted and listed."""

    runs: int  # distinct ones
    ran: int
    reused: int
    failed: int
    listing: list[ListedRun]
    left_out: dict[str, str]  # parts, with the reason


@dataclass(frozen=True, kw_only=True)
class DryRun(StudyResult):
    """The result of `--dry-run`, with the cost of the missing runs."""

    estimated_seconds: float
    estimated_bytes: int


@dataclass(frozen=True, kw_only=True)
class FinishedStudy(StudyResult):
    """The result of a study that ran, with its report and timings."""

    report: Report | None
    seconds: float
    busy_seconds: float  # training and measuring, summed over the workers


def study(
    source: str | Path | None = None, *, out: str | Path, dry_run: bool = False, **settings: Any
) -> DryRun | FinishedStudy:
    """Run a built-in study, a TOML file's grid, or only the grid that `settings` make.

    They are of `RunSettings` and `StudySettings`. A list for a run's setting is an axis.
    """
    started = perf_counter()
    plan = make_plan(None if source is None else str(source), settings)
    planned = [run.settings for runs in plan.parts.values() for run in runs]
    refuse_unused(settings, plan.study)
    refuse_unused(settings, *planned)
    if {"seed", "seeds"} <= settings.keys():
        raise InputError("--seed runs one seed, and --seeds several. Drop one of the two.")
    if len({run.device for run in planned}) > 1:
        raise InputError("The device is no axis of a grid. Give one --device, or leave it out.")
    device = planned[0].device
    folder = _open_folder(Path(out), {name for run in planned for name in run.inputs()})

    workspace = Workspace(sum(run.resolved().steps or 0 for run in set(planned)))
    own_device = device if runs_in_this_process(plan.study, device) else "cpu"
    jobs, listings = make_jobs(plan, folder, RunIds(workspace, own_device))
    if dry_run:
        missing = [job for job in jobs if not job.is_finished()]
        seconds, size = estimate_cost(missing, workspace, "cpu" if plan.study.slurm else device)
        counts = _counts(jobs, listings, ran=0, errors={})
        return DryRun(
            **counts, left_out=plan.left_out, estimated_seconds=seconds, estimated_bytes=size
        )

    _open_folder(folder.path, set())  # another command may have taken it meanwhile
    for name, entries in listings.items():
        folder.write_part(name, entries)
    outcomes = run_jobs(jobs, plan.study, device, folder.path, workspace)
    errors = {outcome.folder.name: outcome.error for outcome in outcomes if outcome.error}
    if len(errors) == len(jobs) and all(outcome.is_bad_input for outcome in outcomes):
        raise InputError(next(iter(errors.values())))
    ran = len(outcomes) - len(errors)
    has_results = len(errors) < len(jobs)
    return FinishedStudy(
        **_counts(jobs, listings, ran, errors),
        left_out=plan.left_out,
        report=report(folder.path) if has_results else None,
        seconds=perf_counter() - started,
        busy_seconds=sum(outcome.busy_seconds for outcome in outcomes),
    )


def _open_folder(path: Path, sources: set[str]) -> StudyFolder:
    check_shared_folder(path, "study", (PAGE, REPORT_FILES), sources)
    return StudyFolder(path)


def _counts(
    jobs: list[RunJob], listings: dict[str, list[StudyEntry]], ran: int, errors: dict[str, str]
) -> dict[str, Any]:
    finished = {job.folder.name for job in jobs if job.is_finished()}
    listed: dict[str, ListedRun] = {}
    for part, entries in listings.items():
        for entry in entries:
            run, error = entry.run, errors.get(entry.run)
            new = ListedRun(run, [], entry.label, entry.axes, entry.seed, run in finished, error)
            if part not in listed.setdefault(run, new).parts:
                listed[run].parts.append(part)
    return {
        "runs": len(jobs),
        "ran": ran,
        "reused": len(finished) - ran,
        "failed": len(errors),
        "listing": list(listed.values()),
    }
