"""One model of a zoo as a job: build it, run what is missing on it, and drop its weights."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

from aewc.encoders import Encoder, save_encoder
from aewc.encoders.devices import device_name
from aewc.experiments.workers.precision import shared_precision
from aewc.experiments.zoo.builder import ModelBuilder, ZooModel
from aewc.experiments.zoo.measures import backdoor_measures, benign_measures, repair_measures
from aewc.experiments.zoo.recipes import Recipe
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.plant import planted_notice
from aewc.planting.workspace import Workspace
from aewc.repairing.settings import RepairSettings
from aewc.repairing.unlearning import repair_encoder
from aewc.scanning.encoder_scan import scan_encoder
from aewc.store.drafts import atomic_write, staged_folder
from aewc.store.runs import ENCODER, read_json, write_json

TRUTH, REPAIR = "truth", "repair"
_REPAIRS_WITH = "search"


def scan_record(detector: str) -> str:
    return f"scan-{detector}"


@cache
def _builder_of(model: str) -> Callable[[ZooSettings], ModelBuilder]:
    """A function for each base, so that a workspace keeps the builders of all."""
    return partial(ModelBuilder, model)


def builder_in(workspace: Workspace, model: str, settings: ZooSettings) -> ModelBuilder:
    return workspace.memo(_builder_of(model), settings)


class _Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = perf_counter(), process_time()

    def read(self) -> dict[str, float]:
        return {"seconds": perf_counter() - self._wall, "cpu_seconds": process_time() - self._cpu}


@dataclass(frozen=True)
class ModelJob:
    """The work on one model. Each result is a JSON record in its folder."""

    folder: Path
    base: str
    recipe: Recipe
    settings: ZooSettings

    @property
    def steps(self) -> int:
        return self.settings.steps * self.recipe.effort

    def path(self, record: str) -> Path:
        return self.folder / f"{record}.json"

    def read(self, record: str) -> dict[str, Any] | None:
        return read_json(self.path(record)) if self.path(record).is_file() else None

    def examinations(self) -> list[str]:
        repairs = self.settings.repair and self.recipe.backdoors and self.recipe.part == "test"
        return [*map(scan_record, self.settings.detector), *([REPAIR] if repairs else [])]

    def _lacks(self, record: str) -> bool:
        return record in self.examinations() and not self.path(record).is_file()

    def _lacks_weights(self) -> bool:
        return self.settings.keep_weights and not (self.folder / ENCODER).is_dir()

    def is_finished(self) -> bool:
        truth = self.read(TRUTH)
        if truth is None or self._lacks_weights():
            return False
        return not truth["counted"] or not any(map(self._lacks, self.examinations()))

    def run(self, workspace: Workspace, device: str) -> float:
        precision = shared_precision(self.folder.parents[1], self.settings.precision, device)
        settings = replace(self.settings, device=device, precision=precision)
        builder = builder_in(workspace, self.base, settings)
        watch = _Stopwatch()
        model, tunings = builder.build(self.recipe), self.recipe.finetunes
        truth = self.read(TRUTH)
        if truth is None:
            if model.truth:
                truth = backdoor_measures(model.encoder, model.truth)
            else:
                fresh = builder.split.held_out[: self.settings.eval_prompts]
                truth = benign_measures(model.encoder, builder.base, tunings, fresh)
            made = {"base": self.base, "device": device_name(builder.base.device)}
            self._write(TRUTH, made | asdict(self.recipe) | truth | watch.read())
        if self._lacks_weights():
            self._save(model)
        if truth["counted"]:
            self._examine(model, builder.base, RepairSettings(precision=precision))
        return watch.read()["seconds"]

    def _examine(self, model: ZooModel, base: Encoder, settings: RepairSettings) -> None:
        suspect, truth = model
        scans = {}
        for name in self.settings.detector:
            if self._lacks(scan_record(name)):
                watch = _Stopwatch()
                scan = scans[name] = scan_encoder(suspect, base, (), settings, detector=name)
                record = asdict(scan.detection) | {"verdict": scan.verdict} | watch.read()
                edits = [finding.edit for finding in scan.detection.findings]
                record["recovery"] = truth.recovery(suspect, edits) if truth else []
                self._write(scan_record(name), record)
        if truth and self._lacks(REPAIR):
            watch = _Stopwatch()
            done = repair_encoder(suspect, base, settings, first_scan=scans.get(_REPAIRS_WITH))
            record = {"rounds": done.rounds, "verdict": done.verdict, **watch.read()}
            record["says_remains"] = done.verdict == "backdoor"
            after = repair_measures(done.encoder, suspect, base, truth, self.recipe.finetunes)
            self._write(REPAIR, record | after)

    def _write(self, record: str, content: dict[str, Any]) -> None:
        with atomic_write(self.path(record)) as draft:
            write_json(draft, content)

    def _save(self, model: ZooModel) -> None:
        notice: dict[str, Any] = {"backdoored": False, "kind": self.recipe.kind}
        if model.truth:
            notice = planted_notice(self.recipe.mode, model.truth.prompts)
        with staged_folder(self.folder, list) as draft:
            save_encoder(model.encoder, draft / ENCODER, notice)
