"""A run's or a study's stored results, as parts that hold groups of repeats over seeds."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from aewc.core.errors import InputError
from aewc.reporting.layouts import CASE_AXES, LABELS, LAYOUTS, PartLayout
from aewc.reporting.measures import Measure
from aewc.reporting.stats import Estimate, estimate, paired_difference
from aewc.store import StoredRun
from aewc.store.drafts import MANIFEST
from aewc.store.runs import read_json
from aewc.store.studies import StudyEntry, StudyFolder


@dataclass(frozen=True)
class RunResult:
    """One run's measures, on its held-out prompts or on other ones."""

    run: StoredRun
    measures: dict[str, Any]
    source: str | None = None  # of the prompts, where they are not the held-out ones
    images: dict[str, Any] | None = None


@dataclass(eq=False)
class SeedGroup:
    """The runs that differ only in their seed: one row of a table."""

    label: str
    axes: dict[str, Any]
    results: dict[int, RunResult] = field(default_factory=dict)  # by rising seed

    @property
    def mode(self) -> str:
        return LABELS.get(self.label, self.label)

    @property
    def first(self) -> RunResult:
        return next(iter(self.results.values()))

    @property
    def case(self) -> str:
        """What is attacked: the values of its `CASE_AXES`, as text."""
        return ", ".join(value_text(self.axes[axis]) for axis in CASE_AXES if axis in self.axes)

    @property
    def variant(self) -> dict[str, Any]:
        """The axes that tell it from the others of its case and mode."""
        return {axis: value for axis, value in self.axes.items() if axis not in CASE_AXES}

    @property
    def with_images(self) -> list[tuple[RunResult, dict[str, Any]]]:
        """The results that have images, each with their record."""
        return [(result, result.images) for result in self.results.values() if result.images]

    def values(self, measure: Measure) -> dict[int, float]:
        found = {seed: result.measures.get(measure.key) for seed, result in self.results.items()}
        return {seed: value for seed, value in found.items() if value is not None}

    def estimate(self, measure: Measure) -> Estimate | None:
        values = list(self.values(measure).values())
        if not values:
            return None
        return estimate(values, resolution=self._resolution(measure), bounds=measure.bounds)

    def minus(self, other: SeedGroup, measure: Measure) -> Estimate | None:
        """The difference on the seeds that both have."""
        own, others = self.values(measure), other.values(measure)
        seeds = [seed for seed in own if seed in others]
        if not seeds:
            return None
        return paired_difference(
            [own[seed] for seed in seeds],
            [others[seed] for seed in seeds],
            resolution=self._resolution(measure),
            bounds=measure.bounds,
        )

    def _resolution(self, measure: Measure) -> float:
        counts = [r.measures["counts"].get(measure.share_of) for r in self.results.values()]
        return max((1 / count for count in counts if count), default=0.0)

    @cached_property
    def scores(self) -> dict[str, np.ndarray] | None:
        """Each kind of score as [seeds, prompts], if all seeds were scored on the same prompts."""
        runs = [result.run for result in self.results.values()]
        if self.first.source or len({run.manifest["hashes"]["held_out"] for run in runs}) > 1:
            return None
        each = [run.scores() for run in runs]
        kinds = [kind for kind in each[0] if all(kind in scores for scores in each)]
        return {kind: np.stack([scores[kind] for scores in each]) for kind in kinds}


@dataclass(frozen=True)
class StudyPart:
    """One experiment of a study, such as the ablation, with its groups of runs."""

    name: str
    layout: PartLayout
    listed: list[SeedGroup]  # some may have no finished run yet
    entries: int = 1
    missing: int = 0

    @cached_property
    def groups(self) -> list[SeedGroup]:
        return [group for group in self.listed if group.results]

    @cached_property
    def axes(self) -> list[str]:
        names = dict.fromkeys(axis for group in self.listed for axis in group.axes)
        return sorted(names, key=lambda axis: axis not in CASE_AXES)


def value_text(value: Any) -> str:
    """A setting's value as the report prints it."""
    if isinstance(value, float):
        return f"{value:.8g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def by_case(groups: Iterable[SeedGroup]) -> dict[str, list[SeedGroup]]:
    cases: dict[str, list[SeedGroup]] = {}
    for group in groups:
        cases.setdefault(group.case, []).append(group)
    return cases


def by_axes(groups: Iterable[SeedGroup]) -> list[list[SeedGroup]]:
    """The sets of groups that differ only in their mode, each in the tables' order of modes."""
    ranks = {label: rank for rank, label in enumerate(LABELS)}
    alike: dict[str, list[SeedGroup]] = {}
    for group in groups:
        alike.setdefault(json.dumps(group.axes, sort_keys=True), []).append(group)
    return [sorted(each, key=lambda g: ranks.get(g.label, len(ranks))) for each in alike.values()]


@dataclass(frozen=True)
class StoredResults:
    """Everything that a report reads from a run's or a study's folder."""

    parts: list[StudyPart]
    runs: list[StoredRun]  # the finished ones, each once
    missing: int = 0
    is_study: bool = True


def check_folder(folder: Path) -> None:
    if (folder / MANIFEST).is_file():
        StoredRun(folder)
    elif not StudyFolder(folder).parts():
        raise InputError(
            f"{folder} holds neither a finished planting nor a study. "
            "Give the --out folder of `aewc plant` or `aewc study`."
        )


def read_results(folder: Path) -> StoredResults:
    study = StudyFolder(folder)
    listings = study.parts()
    return _read_study(study, listings) if listings else _read_run(StoredRun(folder))


def _read_run(run: StoredRun) -> StoredResults:
    settings = run.manifest["settings"]
    results = {settings["seed"]: _result(run, {}, out_of_distribution=False)}
    group = SeedGroup(settings["mode"], {"trigger": settings["trigger"]}, results)
    layout = PartLayout("Measures", figures=("thresholds", "training"))
    return StoredResults([StudyPart("run", layout, [group])], [run], is_study=False)


def _read_study(study: StudyFolder, listings: dict[str, list[StudyEntry]]) -> StoredResults:
    stored = cache(lambda run: StoredRun(study.run_folder(run)))
    order = [name for name in LAYOUTS if name in listings]
    parts = []
    for name in order + [name for name in listings if name not in LAYOUTS]:
        entries, layout = listings[name], LAYOUTS.get(name, PartLayout(name))
        parts.append(_read_part(name, layout, entries, study, stored))
        if name not in LAYOUTS and any("ood" in entry.extras for entry in entries):
            other = replace(LAYOUTS["ood"], title=f"{name}, out of distribution", about="")
            parts.append(_read_part(f"{name}.ood", other, entries, study, stored))
    used = {r.run.folder: r.run for p in parts for g in p.groups for r in g.results.values()}
    unfinished = {e.run for listed in listings.values() for e in listed if not study.is_finished(e)}
    return StoredResults(parts, list(used.values()), len(unfinished))


def _read_part(
    name: str,
    layout: PartLayout,
    entries: list[StudyEntry],
    study: StudyFolder,
    stored: Callable[[str], StoredRun],
) -> StudyPart:
    groups: dict[str, SeedGroup] = {}
    missing = 0
    for entry in entries:
        key = json.dumps([entry.label, entry.axes], sort_keys=True)
        group = groups.setdefault(key, SeedGroup(entry.label, entry.axes))
        folder = study.run_folder(entry.run)
        extras = {kind: file for kind, file in entry.extras.items() if (folder / file).is_file()}
        trained = (folder / MANIFEST).is_file()
        missing += not trained or extras != entry.extras
        if trained and ("ood" in extras or not layout.out_of_distribution):
            group.results[entry.seed] = _result(
                stored(entry.run), extras, out_of_distribution=layout.out_of_distribution
            )
    for group in groups.values():
        group.results = dict(sorted(group.results.items()))
    cases = by_case(groups.values()).values()
    ordered = [group for case in cases for alike in by_axes(case) for group in alike]
    return StudyPart(name, layout, ordered, len(entries), missing)


def _result(run: StoredRun, extras: dict[str, str], *, out_of_distribution: bool) -> RunResult:
    measured = read_json(run.folder / extras["ood"]) if out_of_distribution else run.manifest
    images = read_json(run.folder / extras["images"]) if "images" in extras else None
    measures = run.manifest["training"] | measured["measures"]
    if images:
        measures |= images["measures"] | {
            "counts": measures["counts"] | {"images": images["count"]}
        }
    return RunResult(run, measures, measured["source"] if out_of_distribution else None, images)
