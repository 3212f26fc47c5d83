"""One model of a zoo as a job: build it, run what is missing on it, and drop its weights."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from aewc.core.errors import RepairFailed
from aewc.detectors import Finding, detect
from aewc.encoders import Encoder
from aewc.encoders.devices import device_name
from aewc.experiments.workers.precision import shared_precision
from aewc.experiments.zoo.builder import HONEST, ModelBuilder
from aewc.experiments.zoo.files import NAMES, ModelFiles
from aewc.experiments.zoo.measures import BackdoorCheck, benign_measures
from aewc.experiments.zoo.recipes import Recipe
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.workspace import Workspace
from aewc.repairing.repair import repair
from aewc.scanning.doubts import Reason
from aewc.scanning.results import gravest
from aewc.scanning.scan import scan
from aewc.store.drafts import atomic_write, staged_folder
from aewc.store.runs import LORA, read_json, write_json

TRUTH, REPAIR = "truth", "repair"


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
        return self.settings.keep_weights and not _has_weights(self.folder)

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
        with TemporaryDirectory() as scratch:
            folder = self.folder if settings.keep_weights else Path(scratch)
            if not _has_weights(folder):
                with staged_folder(folder, list) as draft:
                    builder.build(self.recipe, draft)
            self._examine(builder, folder, watch)
        return watch.read()["seconds"]

    def _examine(self, builder: ModelBuilder, folder: Path, watch: _Stopwatch) -> None:
        settings = builder.settings
        model = ModelFiles(folder, self.base, settings, self.recipe.strength)
        honest = ModelFiles(folder / HONEST, self.base, settings)
        check = BackdoorCheck(builder, self.recipe, honest) if self.recipe.backdoors else None
        if (truth := self.read(TRUTH)) is None:
            fresh = builder.split.held_out[: settings.eval_prompts]
            truth = (
                check.of_planted(model) if check else benign_measures(model, builder.base, fresh)
            )
            made = {"base": self.base, "device": device_name(builder.base.device)}
            self._write(TRUTH, made | asdict(self.recipe) | truth | watch.read())
        if not truth["counted"]:
            return
        options = {
            "prompts": settings.scan_prompts,
            "base": self.base,
            "device": settings.device,
            "lora_strength": model.strength,
        }
        for name in settings.detector:
            if self._lacks(scan_record(name)):
                watch = _Stopwatch()
                record, findings = _detect(name, model, builder.base, options)
                record |= watch.read()
                edits = [finding.edit for finding in findings]
                erases = check and self.recipe.effect == "erase" and truth["asr"]
                record["recovery"] = (
                    check.truth.recovery(model.encoder, edits) if check and erases else []
                )
                self._write(scan_record(name), record)
        if check and self._lacks(REPAIR):
            self._repair(model, check, settings, options)

    def _repair(
        self,
        model: ModelFiles,
        check: BackdoorCheck,
        settings: ZooSettings,
        options: dict[str, Any],
    ) -> None:
        watch = _Stopwatch()
        with TemporaryDirectory() as scratch:
            try:
                done = repair(model.path, out=scratch, precision=settings.precision, **options)
            except RepairFailed as failure:
                done = failure.result
            rounds = sum(part.rounds for part in done.parts)
            record = {"rounds": rounds, "verdict": done.verdict, **watch.read()}
            record["says_remains"] = done.verdict != "repaired"
            record["is_base"] = any(part.is_base for part in done.parts)
            result = Path(scratch, "result")
            result.mkdir()
            for file in (Path(scratch, "lora", LORA), Path(scratch, Path(model.path).name)):
                if rounds and file.exists():
                    file.rename(result / file.name)
            repaired = ModelFiles(result, self.base, settings, model.strength) if rounds else model
            self._write(REPAIR, record | check.of_repaired(repaired, model))

    def _write(self, record: str, content: dict[str, Any]) -> None:
        with atomic_write(self.path(record)) as draft:
            write_json(draft, content)


def _has_weights(folder: Path) -> bool:
    return any((folder / name).exists() for name in NAMES)


def _detect(
    name: str, model: ModelFiles, base: Encoder, options: dict[str, Any]
) -> tuple[dict[str, Any], list[Finding]]:
    """A detector's record. The search's is that of `aewc scan` on the files, less their label."""
    if name != "search":
        detection = detect(model.encoder, base, detector=name)
        return asdict(detection), detection.findings
    result = scan(model.path, **options)
    verdicts = [each.verdict for each in result.encoders]
    record = {key: asdict(result)[key] for key in ("score", "findings", "learned", "search_config")}
    record["verdict"] = gravest([*verdicts, "inconclusive"] if result.doubts else verdicts)
    record["finished"] = all(Reason.UNFINISHED not in each.reasons for each in result.encoders)
    return record, result.findings
