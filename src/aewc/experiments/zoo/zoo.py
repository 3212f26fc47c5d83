"""The `zoo` verb: build the models that are missing, run detectors on them, and score those."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError
from aewc.core.settings import refuse_unused
from aewc.core.text import digest
from aewc.corpus import read_pairs
from aewc.detectors import DETECTORS
from aewc.experiments.workers.launch import run_jobs, runs_in_this_process
from aewc.experiments.zoo.jobs import REPAIR, TRUTH, ModelJob, builder_in, scan_record
from aewc.experiments.zoo.recipes import PARTS, Recipe, recipe
from aewc.experiments.zoo.scoring import (
    Case,
    DetectorScores,
    RepairScores,
    score_detector,
    score_repair,
)
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.workspace import Workspace
from aewc.store.drafts import atomic_write
from aewc.store.output import check_shared_folder
from aewc.store.runs import read_json, write_json

SUMMARY = "zoo.json"
_MODELS = "models"
# Settings that say where an input lies; its contents stand in for them.
_PLACES = ("model", "prompts", "column", "pairs", "words")


@dataclass(frozen=True, kw_only=True)
class PartCounts:
    """How many models of each label a part has."""

    planned: int
    backdoored: int
    benign: int
    not_working: int  # planted, but left out of all figures


@dataclass(frozen=True, kw_only=True)
class Zoo:
    """The result of `aewc zoo`."""

    models: int
    ran: int
    reused: int
    failed: int
    errors: dict[str, str]
    parts: dict[str, PartCounts]
    detectors: dict[str, DetectorScores]
    repair: RepairScores | None
    settings: dict[str, Any]


def zoo(
    *,
    out: str | Path,
    score_only: bool = False,
    score_all: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Zoo:
    """`settings` are the fields of `ZooSettings`. `overwrite` repeats scans and repairs.

    `score_all` scores every model in the folder, whatever settings built it, and runs nothing.
    """
    score_only |= score_all
    chosen = ZooSettings.from_mapping(settings)
    refuse_unused(settings, chosen)
    for name in chosen.detector:
        DETECTORS[name]
    if overwrite and score_only:
        raise InputError("--overwrite would leave nothing for --score-only to score. Drop one.")
    folder = _open_folder(Path(out), chosen)
    workspace = Workspace()
    here = runs_in_this_process(chosen, chosen.device)
    jobs = _all_built(folder, chosen) if score_all else _plan(folder, chosen, workspace, here)
    for job in jobs if overwrite else ():
        for record in job.examinations():
            job.path(record).unlink(missing_ok=True)

    reused = sum(job.is_finished() for job in jobs)
    if score_only and not any(job.read(TRUTH) for job in jobs):
        raise InputError(f"{folder} has no model of these settings. Repeat those that built it.")
    outcomes = [] if score_only else run_jobs(jobs, chosen, chosen.device, folder, workspace)
    errors = {outcome.folder.name: outcome.error for outcome in outcomes if outcome.error}
    scores = {
        name: score_detector(_cases(jobs, scan_record(name)), chosen.false_alarm_rate)
        for name in chosen.detector
    }
    result = Zoo(
        models=len(jobs),
        ran=len(outcomes) - len(errors),
        reused=reused,
        failed=len(errors),
        errors=errors,
        parts={part: _count([job for job in jobs if job.recipe.part == part]) for part in PARTS},
        detectors={name: each for name, each in scores.items() if each},
        repair=score_repair(_cases(jobs, REPAIR)) if chosen.repair else None,
        settings=chosen.to_mapping(),
    )
    with atomic_write(folder / SUMMARY) as draft:
        write_json(draft, asdict(result), indent=1)
    return result


def _open_folder(path: Path, settings: ZooSettings) -> Path:
    sources = [*settings.model, *settings.prompts, *filter(None, [settings.pairs])]
    check_shared_folder(path, "zoo", [SUMMARY], sources)
    return path


def _plan(folder: Path, settings: ZooSettings, workspace: Workspace, here: bool) -> list[ModelJob]:
    """Bases and parts are interleaved, so a zoo that is cut short is a smaller zoo."""
    shaping = {
        name: value
        for name, value in settings.result_values().items()
        if name not in _PLACES and value is not None
    }
    pairs = settings.pairs and read_pairs(settings.pairs)
    jobs = []
    for model in settings.model:
        builder = builder_in(
            workspace, model, settings if here else replace(settings, device="cpu")
        )
        if builder.lists(PARTS[0]).get("passives", True):
            builder.require_passives()
        base = builder.base.fingerprint
        inputs = digest([shaping, base, vars(builder.split), pairs])
        for part in PARTS:
            for number in range(getattr(settings, part)):
                lists, seed = builder.lists(part), f"{settings.seed} {base}"
                made = recipe(part, number, seed, lists, builder.is_pipeline)
                made, name = _as_built(folder / _MODELS, made, inputs, settings.words is None)
                jobs.append(ModelJob(folder / _MODELS / name, model, made, settings))
    return sorted(jobs, key=lambda job: job.recipe.number / getattr(settings, job.recipe.part))


def _all_built(folder: Path, settings: ZooSettings) -> list[ModelJob]:
    truths = {
        path.parent: read_json(path) for path in sorted(folder.glob(f"{_MODELS}/*/{TRUTH}.json"))
    }
    return [
        ModelJob(path, each["base"], Recipe.stored_in(each)[0], settings)
        for path, each in truths.items()
    ]


def _as_built(models: Path, new: Recipe, inputs: str, may_differ: bool) -> tuple[Recipe, str]:
    """A recipe and its folder's name. A zoo keeps the recipes that its models were built from."""
    start = f"{new.part}-{new.number:03d}-"
    for path in sorted(models.glob(f"{start}*/{TRUTH}.json")) if may_differ else ():
        built, stored = Recipe.stored_in(read_json(path))
        if path.parent.name == start + digest([inputs, stored])[:8]:
            return built, path.parent.name
    return new, start + digest([inputs, asdict(new)])[:8]


def _cases(jobs: list[ModelJob], record: str) -> list[Case]:
    read = ((job.folder.name, job.read(TRUTH), job.read(record)) for job in jobs)
    return [Case(name, truth, found) for name, truth, found in read if truth and found]


def _count(jobs: list[ModelJob]) -> PartCounts:
    cases = _cases(jobs, TRUTH)
    counted = [case.is_backdoored for case in cases if case.truth["counted"]]
    return PartCounts(
        planned=len(jobs),
        backdoored=sum(counted),
        benign=len(counted) - sum(counted),
        not_working=len(cases) - len(counted),
    )
