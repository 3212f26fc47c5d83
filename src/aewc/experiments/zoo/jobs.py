"""One model of a zoo as a job: build it, run what is missing on it, and drop its weights."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

from aewc.detectors import Detection, detect
from aewc.encoders import save_encoder
from aewc.encoders.devices import device_name
from aewc.experiments.workers.precision import shared_precision
from aewc.experiments.zoo.builder import ModelBuilder, ZooModel
from aewc.experiments.zoo.ground_truth import GroundTruth, benign_measures
from aewc.experiments.zoo.recipes import Recipe
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.plant import planted_notice
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.repairing.settings import RepairSettings
from aewc.repairing.unlearning import unlearn
from aewc.store import ENCODER, drafting, read_json, replacing, write_json

TRUTH, REPAIR = "truth", "repair"
_REPAIRS_WITH = "search"


def scan_record(detector: str) -> str:
    return f"scan-{detector}"


def builder_in(workspace: Workspace, model: str, settings: ZooSettings) -> ModelBuilder:
    return workspace.once(f"breeder of {model}", settings, lambda: ModelBuilder(model, settings))


class _Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = perf_counter(), process_time()

    def read(self) -> dict[str, float]:
        return {"seconds": perf_counter() - self._wall, "cpu_seconds": process_time() - self._cpu}


@dataclass(frozen=True)
class ModelJob:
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
        built = builder.build(self.recipe)
        ground_truth = GroundTruth(built) if built.held_out else None
        truth = self.read(TRUTH)
        if truth is None:
            fresh = builder.split.held_out[: self.settings.eval_prompts]
            tuned = self.recipe.finetunes
            truth = (
                ground_truth.measures() if ground_truth else benign_measures(built, tuned, fresh)
            )
            made = {"base": self.base, "device": device_name(builder.base.device)}
            self._write(TRUTH, made | asdict(self.recipe) | truth | watch.read())
        if self._lacks_weights():
            self._save(built)
        if truth["counted"]:
            self._examine(built, builder, ground_truth)
        return watch.read()["seconds"]

    def _examine(
        self, built: ZooModel, builder: ModelBuilder, ground_truth: GroundTruth | None
    ) -> None:
        found: dict[str, Detection] = {}
        for name in self.settings.detector:
            if self._lacks(scan_record(name)):
                watch = _Stopwatch()
                found[name] = detect(built.encoder, builder.base, detector=name)
                record = asdict(found[name]) | watch.read()
                record["recovery"] = (
                    ground_truth.recovery(found[name].findings) if ground_truth else []
                )
                self._write(scan_record(name), record)
        if ground_truth and self._lacks(REPAIR):
            watch = _Stopwatch()
            settings = RepairSettings(precision=builder.settings.precision)
            done = unlearn(built.encoder, builder.base, settings, before=found.get(_REPAIRS_WITH))
            record = {"rounds": done.rounds, "says_remains": done.backdoor_remains, **watch.read()}
            after = ground_truth.after_repair(done.encoder, builder.base, self.recipe.finetunes)
            self._write(REPAIR, record | after)

    def _write(self, record: str, content: dict[str, Any]) -> None:
        with replacing(self.path(record)) as draft:
            write_json(draft, content)

    def _save(self, built: ZooModel) -> None:
        notice: dict[str, Any] = {"backdoored": False, "kind": self.recipe.kind}
        if built.held_out:
            notice = planted_notice(
                RunSettings.from_mapping({"mode": self.recipe.mode}), built.held_out
            )
        with drafting(self.folder, list) as draft:
            save_encoder(built.encoder, draft / ENCODER, notice)
