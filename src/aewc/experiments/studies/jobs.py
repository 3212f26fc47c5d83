"""Planned runs as jobs for the workers. Runs with equal settings and inputs become one job."""

from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from time import perf_counter

from aewc.core.defaults import ReadoutName
from aewc.core.text import digest
from aewc.corpus import read_pairs
from aewc.corpus.gathering import gather_prompts
from aewc.encoders import Encoder
from aewc.experiments.studies.plan import ExtraMeasurement, PlannedRun
from aewc.experiments.studies.sources import Plan
from aewc.experiments.workers.precision import shared_precision
from aewc.experiments.workers.worker import lock_folder
from aewc.planting.plant import plant_in
from aewc.planting.settings import MODEL_SETTINGS, SOURCE_SETTINGS, RunSettings
from aewc.planting.workspace import Workspace
from aewc.store import StoredRun
from aewc.store.drafts import MANIFEST, atomic_write
from aewc.store.output import OutputFolder
from aewc.store.runs import ENCODER, LORA, RUN_ENTRIES, write_json
from aewc.store.studies import StudyEntry, StudyFolder
from aewc.triggers.settings import BackdoorSettings

_LEFT_OUT_AT_DEFAULT = ("effect", "into", "rank", "other_readout_prompts")


class RunIds:
    """Hashes a run's settings and its inputs' contents into its id, reading each input once."""

    def __init__(self, workspace: Workspace, device: str) -> None:
        self._workspace = workspace
        self._device = device
        self._teachers: dict[tuple, tuple[str, ReadoutName]] = {}
        self._prompts = cache(lambda *source: digest(sorted(gather_prompts(*source))))
        self._pairs = cache(lambda file: digest(read_pairs(file)))

    def resolve(self, settings: RunSettings) -> RunSettings:
        """As `Workspace.resolve`, without loading a model that was seen before."""
        return replace(settings.resolved(), readout=settings.readout or self._teacher(settings)[1])

    def of(self, settings: RunSettings) -> str:
        """The id of a run, given its resolved settings."""
        ignored = {item.name for item in fields(BackdoorSettings)}
        ignored |= {*SOURCE_SETTINGS, *settings.unused_by_mode()}
        # Unset values are left out, so that a new optional setting keeps old runs' ids.
        ignored |= {n for n in _LEFT_OUT_AT_DEFAULT if getattr(settings, n) == settings.default(n)}
        values = {
            name: value
            for name, value in settings.result_values().items()
            if name not in ignored and value is not None and value is not False
        }
        values["more_backdoors"] = [self._backdoor(backdoor) for backdoor in settings.backdoors()]
        prompts = self._prompts(settings.prompts, settings.column, tuple(settings.pair_files()))
        return digest([values, prompts, self._teacher(settings)[0]])

    def _backdoor(self, backdoor: BackdoorSettings) -> dict[str, object]:
        values = vars(backdoor) | {"pairs": backdoor.pairs and self._pairs(backdoor.pairs)}
        if backdoor.words == BackdoorSettings().words:  # left out at its default, as above
            del values["words"]
        return values

    def _teacher(self, settings: RunSettings) -> tuple[str, ReadoutName]:
        """A hash of the weights and the tokenizer, and the readout that suits them."""
        source = tuple(getattr(settings, name) for name in MODEL_SETTINGS)
        if source not in self._teachers:
            teacher = self._workspace.teacher(replace(settings, device=self._device))
            tokenizer = teacher.tokenizer.hf_tokenizer
            vocabulary, pad_id = tokenizer.get_vocab(), tokenizer.pad_token_id
            contents = teacher.fingerprint, vocabulary, pad_id, teacher.max_length
            self._teachers[source] = digest(contents), teacher.spec.default_readout
        return self._teachers[source]


@dataclass
class RunJob:
    """A job that plants one run and takes its extra measurements."""

    folder: Path
    settings: RunSettings
    keep_weights: bool
    lambda_from: RunJob | None = None
    extras: dict[str, ExtraMeasurement] = field(default_factory=dict)  # by the name of its file

    @property
    def steps(self) -> int:
        return self.settings.steps or 0

    def _is_planted(self) -> bool:
        has_weights = not self.keep_weights or any(
            (self.folder / name).exists() for name in (ENCODER, LORA)
        )
        return has_weights and (self.folder / MANIFEST).is_file()

    def is_finished(self) -> bool:
        return self._is_planted() and all((self.folder / name).is_file() for name in self.extras)

    def run(self, workspace: Workspace, device: str) -> float:
        precision = shared_precision(self.folder.parents[1], self.settings.precision, device)
        settings = replace(self.settings, device=device, precision=precision)
        if self.lambda_from is not None:
            mean = self.lambda_from.mean_lambda(workspace, device)
            settings = replace(settings, lambda0=mean, lambda_min=None, lambda_max=None).resolved()
        student, busy = self._student(workspace, settings)
        started = perf_counter()
        for name, extra in self.extras.items():
            if not (self.folder / name).is_file():
                measures = extra.evaluate(workspace, settings, student, self.folder)
                with atomic_write(self.folder / name) as draft:
                    write_json(draft, measures)
        return busy + perf_counter() - started

    def _student(self, workspace: Workspace, settings: RunSettings) -> tuple[Encoder, float]:
        if self._is_planted():
            # Only further measures are missing, and the same settings give the same student.
            started = perf_counter()
            return workspace.train(settings).encoder, perf_counter() - started
        with OutputFolder(
            self.folder,
            (*RUN_ENTRIES, LORA),
            overwrite=True,
            sources=settings.inputs(),
            all_own=True,
        ) as out:
            _, student = plant_in(workspace, settings, out, keep_weights=self.keep_weights)
        seconds = StoredRun(self.folder).manifest["seconds"]
        return student, seconds["training"] + seconds["measuring"]

    def mean_lambda(self, workspace: Workspace, device: str) -> float:
        with lock_folder(self.folder):
            if not self._is_planted():
                self.run(workspace, device)
            return StoredRun(self.folder).manifest["training"]["mean_lambda"]


def make_jobs(
    plan: Plan, out: StudyFolder, run_ids: RunIds
) -> tuple[list[RunJob], dict[str, list[StudyEntry]]]:
    """The distinct jobs, in an order that shares the most work, and each part's listing."""
    jobs: dict[str, RunJob] = {}
    file_name = cache(lambda extra: f"{extra.kind}-{digest(extra.identity())}.json")

    def job_for(settings: RunSettings, lambda_from: RunJob | None = None) -> RunJob:
        settings = run_ids.resolve(settings)
        run = run_ids.of(settings)
        if lambda_from is not None:
            run = digest([run, lambda_from.folder.name])
        new = RunJob(out.run_folder(run), settings, plan.study.keep_weights, lambda_from)
        return jobs.setdefault(run, new)

    def entry_for(run: PlannedRun) -> StudyEntry:
        job = job_for(run.settings, job_for(run.lambda_from) if run.lambda_from else None)
        job.extras |= {file_name(extra): extra for extra in run.extras}
        extras = {extra.kind: file_name(extra) for extra in run.extras}
        return StudyEntry(job.folder.name, run.label, run.axes, run.settings.seed, extras)

    # A value that a grid names twice must not count as two seeds.
    listings = {
        name: list({repr(entry): entry for entry in map(entry_for, runs)}.values())
        for name, runs in plan.parts.items()
    }
    return _grouped(list(jobs.values())), listings


def _grouped(jobs: list[RunJob]) -> list[RunJob]:
    """Jobs sorted by teacher, then data, then importance, so that a workspace can reuse each."""
    first_seen: dict[tuple, int] = {}

    def sort_key(job: RunJob) -> list[int]:
        s = job.settings
        data = s.prompts, s.backdoors(), s.data_seed, s.steps, s.batch_size, s.readout
        levels = (s.model, s.encoder, s.lora), data, s.importance
        return [first_seen.setdefault(levels[:depth], len(first_seen)) for depth in (1, 2, 3)]

    return sorted(jobs, key=sort_key)
