"""Where a study's parts come from: a built-in name, a TOML file with a grid, or flags alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError, unknown_name
from aewc.core.settings import read_toml, value_types
from aewc.experiments.studies.ood import OutOfDistribution
from aewc.experiments.studies.paper import BUILT_IN
from aewc.experiments.studies.plan import NotApplicable, PlannedRun, Request
from aewc.experiments.studies.settings import StudySettings
from aewc.planting.settings import RunSettings


@dataclass(frozen=True)
class Plan:
    """A study's settings and its planned runs, by part."""

    study: StudySettings
    parts: dict[str, list[PlannedRun]]
    left_out: dict[str, str] = field(default_factory=dict)  # parts, with the reason


def make_plan(source: str | None, overrides: Mapping[str, Any]) -> Plan:
    if source is None:
        return _from_flags(overrides)
    if source == "paper" or source in BUILT_IN:
        return _built_in(source, overrides)
    if Path(source).suffix.lower() == ".toml" or Path(source).is_file():
        return _from_file(Path(source), overrides)
    raise unknown_name("study", source, ["paper", *BUILT_IN])


def _split_settings(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split settings into the study's own and its runs'."""
    own, of_runs = value_types(StudySettings), value_types(RunSettings)
    for name in values:
        if name not in own and name not in of_runs:
            raise unknown_name("setting", name, [*own, *of_runs, "grid"])
    return (
        {name: value for name, value in values.items() if name in own},
        {name: value for name, value in values.items() if name not in own},
    )


def _built_in(name: str, overrides: Mapping[str, Any]) -> Plan:
    own, given = _split_settings(overrides)
    request = Request(StudySettings.from_mapping(own), given, {"readout": "pooled"})  # the paper's
    if name != "paper":
        return Plan(request.study, {name: BUILT_IN[name](request)})
    plan = Plan(request.study, {})
    for part, make in BUILT_IN.items():
        try:
            plan.parts[part] = make(request)
        except NotApplicable as error:
            plan.left_out[part] = str(error)
    return plan


def _from_file(path: Path, overrides: Mapping[str, Any]) -> Plan:
    content = read_toml(path)
    grid = content.pop("grid", {})
    if not isinstance(grid, dict):
        raise InputError(f"In {path}, grid must be a table: a line [grid], then name = [values].")
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(
                f"In {path}, {name} under [grid] must be a list of values, as {name} = [a, b]. "
                "A setting with one value goes above [grid]."
            )
    # The report knows the built-in parts by name.
    name = path.stem.lstrip(".")
    return _of_grid(f"{name}-file" if name in BUILT_IN else name, grid, content, overrides)


def _from_flags(overrides: Mapping[str, Any]) -> Plan:
    plan = _of_grid("grid", {}, {}, overrides)
    if len(plan.parts["grid"]) < 2:
        raise InputError(
            f"Name a study ({', '.join(['paper', *BUILT_IN])}) or a TOML file, or give a flag "
            "several values, as in --mode fixed_cos,adaptive."
        )
    return plan


def _of_grid(
    name: str, grid: dict[str, Any], content: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Plan:
    (file_own, base), (own, given) = _split_settings(content), _split_settings(overrides)
    request = Request(StudySettings.from_mapping(file_own | own), given, base)
    seeds = request.seeds(grid.get("seed", [base.get("seed", 0)]))
    planned = request.grid(grid | {"seed": seeds})
    if request.study.ood_prompts:
        extra = OutOfDistribution(request.study.ood_prompts, request.study.ood_column)
        planned = [replace(run, extras=(extra,)) for run in planned]
    return Plan(request.study, {name: planned})
