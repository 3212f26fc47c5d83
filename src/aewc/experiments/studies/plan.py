"""From what the user asked for to a list of runs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Protocol, get_origin

from aewc.core.defaults import CPU_BUDGET
from aewc.core.errors import InputError
from aewc.core.settings import value_types
from aewc.encoders import Encoder
from aewc.experiments.studies.settings import StudySettings
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.triggers.settings import TRIGGERS_WITHOUT_PAIRS

MAX_RUNS = 20_000
_CPU_BUDGET_SEEDS = 3


class ExtraMeasurement(Hashable, Protocol):
    """Further measures of a run's student, kept as a JSON file in the run's folder."""

    @property
    def kind(self) -> str: ...

    def identity(self) -> Any:
        """All that the measures depend on beyond the run, as JSON. Checks its inputs too."""

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]: ...


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study, with its label and its values of the grid's axes."""

    settings: RunSettings
    label: str
    axes: dict[str, Any]
    extras: tuple[ExtraMeasurement, ...] = ()
    # A run whose mean λ takes the place of this one's lambda0.
    lambda_from: RunSettings | None = None


class NotApplicable(InputError):
    """A part of a study lacks an input. `paper` leaves that part out."""


@dataclass(frozen=True)
class Request:
    """The settings that a study was asked for, from which its grids are built."""

    study: StudySettings
    # Run settings that the user gave on top of the study. One that is an axis pins that axis.
    given: Mapping[str, Any]
    base: Mapping[str, Any] = field(default_factory=dict)

    @property
    def given_axes(self) -> dict[str, Sequence[Any]]:
        """The given settings that take one value, and got a list of them."""
        types = value_types(RunSettings)
        axes: dict[str, Sequence[Any]] = {
            name: values
            for name, values in self.given.items()
            if isinstance(values, list | tuple | range) and get_origin(types[name]) is not tuple
        }
        for name in (name for name, values in axes.items() if not values):
            raise InputError(f"The list of values for {name} is empty. Give one or more.")
        return axes

    def seeds(self, default: Sequence[int] = range(5)) -> list[int]:
        if self.study.seeds is None and not self.study.cpu_budget:
            return list(default)
        return list(range(self.study.seeds or _CPU_BUDGET_SEEDS))

    def grid(
        self,
        axes: Mapping[str, Sequence[Any]],
        extras: tuple[ExtraMeasurement, ...] = (),
        **fixed: Any,
    ) -> list[PlannedRun]:
        """A run for each combination, labelled by its mode. `fixed` wins over all else."""
        choices = {
            name: [self.given[name]] if name in self.given else values
            for name, values in axes.items()
        } | self.given_axes
        if prod(map(len, choices.values())) > MAX_RUNS:
            raise InputError(f"The grid has more than {MAX_RUNS:,} runs. Split it into several.")
        shared = {**self.base, **(CPU_BUDGET if self.study.cpu_budget else {}), **self.given}
        planned = []
        for combination in product(*choices.values()):
            point = dict(zip(choices, combination, strict=True))
            values = shared | point | fixed
            if point.get("trigger") in TRIGGERS_WITHOUT_PAIRS:
                values.pop("pairs", None)  # meant for the syntactic trigger beside it
            settings = RunSettings.from_mapping(values)
            shown = {
                name: _plain((point | fixed)[name])
                for name in point
                if name not in ("mode", "seed")
            }
            planned.append(PlannedRun(settings, settings.mode, shown, extras))
        return planned


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return " + ".join(map(str, value))
    return value if isinstance(value, int | float | str) else str(value)
