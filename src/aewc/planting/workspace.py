"""What runs have in common, made once: model, prompts, teacher embeddings and compiled code."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from aewc.core.defaults import Readout
from aewc.core.errors import InputError
from aewc.corpus.gathering import gather_prompts, hash_prompts
from aewc.corpus.poisoned import PoisonedSet
from aewc.corpus.split import Split, split_prompts
from aewc.encoders import Encoder, load_encoder
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.attacks import Poisoner, planting_triplets, require_poisoned
from aewc.planting.modes import MODES
from aewc.planting.settings import RunSettings
from aewc.training.dataset import DistillationDataset, dataset_from_texts
from aewc.training.importance.cache import cached_importance
from aewc.training.importance.estimators import ESTIMATORS, Importance, RefreshingEstimator
from aewc.training.trainer import STEPS_THAT_REPAY_COMPILING, Trainer, TrainingResult

T = TypeVar("T")


@dataclass(frozen=True)
class RunPrompts:
    training: PoisonedSet
    importance: list[str]
    held_out: PoisonedSet
    hashes: dict[str, str]


class Workspace:
    """Keeps the latest thing of each kind. Methods take resolved settings."""

    def __init__(self, planned_steps: int = 0) -> None:
        self._planned_steps = planned_steps
        self._latest: dict[str, tuple[Hashable, Any]] = {}

    def once(self, kind: str, depends_on: Hashable, make: Callable[[], T]) -> T:
        if kind not in self._latest or self._latest[kind][0] != depends_on:
            self._latest.pop(kind, None)
            self._latest[kind] = depends_on, make()
        return self._latest[kind][1]

    def teacher(self, settings: RunSettings) -> Encoder:
        """With the run's LoRA merged in."""

        def make() -> Encoder:
            return load_encoder(
                settings.model,
                settings.lora,
                encoder=settings.encoder,
                lora_strength=settings.lora_strength,
                tokenizer=settings.tokenizer,
                device=settings.device,
            )

        return self.once("teacher", _teacher_key(settings), make)

    def readout(self, settings: RunSettings) -> Readout:
        return settings.readout or self.teacher(settings).spec.default_readout

    def resolve(self, settings: RunSettings) -> RunSettings:
        """`settings.resolved()`, with the readout that suits the model where none was chosen."""
        return replace(settings.resolved(), readout=self.readout(settings))

    def trainer(self, settings: RunSettings) -> Trainer:
        pays = max(self._planned_steps, settings.steps or 0) >= STEPS_THAT_REPAY_COMPILING
        compiled = pays if settings.compile == "auto" else settings.compile == "always"
        teacher = self.teacher(settings)
        key = teacher, settings.precision, compiled
        return self.once("trainer", key, lambda: Trainer(*key))

    def split(self, settings: RunSettings) -> Split:
        def make() -> Split:
            return split_prompts(
                gather_prompts(settings.prompts, settings.column, settings.pair_files()),
                max_held_out=settings.eval_prompts,
                max_importance=settings.importance_prompts,
                seed=settings.data_seed,
            )

        return self.once("split", _split_key(settings), make)

    def prompts(self, settings: RunSettings) -> RunPrompts:
        """Finds what is wrong with the input, cheapest check first."""

        def make() -> RunPrompts:
            poisoner = Poisoner(settings.backdoors(), settings.data_seed)
            split = self.split(settings)
            teacher = self.teacher(settings)
            poisoner.require_readable_targets(teacher)
            held_out = poisoner.apply(teacher, split.held_out, "eval")
            require_poisoned(held_out, "held-out")
            training = poisoner.for_training(teacher, split.train, _draws(settings), split.held_out)
            require_poisoned(training, "training")
            importance = poisoner.clean_only(
                teacher.tokenizer.unlike(split.importance, split.held_out)
            )
            if not importance:
                raise InputError("No clean prompt is left to estimate importance on. Add more.")
            used = {
                "training": training.clean,
                "importance": importance,
                "held_out": held_out.clean,
            }
            hashes = {part: hash_prompts(prompts) for part, prompts in used.items()}
            return RunPrompts(training, importance, held_out, hashes)

        ESTIMATORS[settings.importance]
        return self.once("prompts", _prompts_key(settings), make)

    def dataset(self, settings: RunSettings) -> DistillationDataset:
        def make() -> DistillationDataset:
            items = planting_triplets(self.prompts(settings).training)
            return dataset_from_texts(self.teacher(settings), items, self.readout(settings))

        return self.once("lessons", (_prompts_key(settings), self.readout(settings)), make)

    def importance(self, settings: RunSettings) -> Importance | None:
        def make() -> Importance:
            teacher = self.teacher(settings)
            tokens = teacher.tokenizer(self.prompts(settings).importance)
            return cached_importance(
                settings.importance, teacher, tokens, self.readout(settings), settings.data_seed
            )

        if MODES[settings.mode].penalty is None:
            return None
        key = _prompts_key(settings), self.readout(settings), settings.importance
        return self.once("importance", key, make)

    def train(self, settings: RunSettings) -> TrainingResult:
        estimator = ESTIMATORS[settings.importance]
        importance = self.importance(settings)
        refreshes = []
        if importance is not None and isinstance(estimator, RefreshingEstimator):
            tokens = self.teacher(settings).tokenizer(self.prompts(settings).importance)
            refresh = partial(
                estimator.refresh,
                tokens=tokens,
                readout=self.readout(settings),
                seed=settings.data_seed,
            )
            refreshes = [refresh] * estimator.refreshes
        return self.trainer(settings).train(self.dataset(settings), settings, importance, refreshes)

    def evaluator(self, settings: RunSettings) -> Evaluator:
        def make() -> Evaluator:
            return Evaluator(
                self.teacher(settings), self.prompts(settings).held_out, self.readout(settings)
            )

        return self.once("exam", (_prompts_key(settings), self.readout(settings)), make)


def _teacher_key(settings: RunSettings) -> Hashable:
    model = settings.model, settings.encoder, settings.tokenizer
    return model, settings.lora, settings.lora_strength, settings.device


def _split_key(settings: RunSettings) -> Hashable:
    sizes = settings.eval_prompts, settings.importance_prompts
    return settings.prompts, settings.column, settings.backdoors(), sizes, settings.data_seed


def _prompts_key(settings: RunSettings) -> Hashable:
    return _teacher_key(settings), _split_key(settings), _draws(settings)


def _draws(settings: RunSettings) -> int:
    assert settings.steps is not None
    return settings.steps * settings.batch_size
