"""What runs have in common, made once: model, prompts, teacher embeddings and compiled code."""

from dataclasses import dataclass, replace
from functools import partial

from aewc.checkpoints import StoredEncoder, open_checkpoint
from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.corpus.gathering import Split, gather_prompts, hash_prompts, split_prompts
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder, load_encoder
from aewc.encoders.devices import pick_precision
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.attacks.attack import Attack, require_poisoned
from aewc.planting.modes import MODES
from aewc.planting.settings import MODEL_SETTINGS, RunSettings
from aewc.store.cache import Memo
from aewc.training.config import Regulariser
from aewc.training.dataset import DistillationDataset, dataset_from_texts
from aewc.training.finetune import finetune
from aewc.training.importance.estimators import (
    ESTIMATORS,
    RefreshingEstimator,
    cached_importance,
    with_rank,
)
from aewc.training.monitor import NO_MONITOR, Monitor
from aewc.training.trainer import STEPS_THAT_REPAY_COMPILING, TrainingResult


@dataclass(frozen=True, eq=False)
class RunPrompts:
    """The prompts of a run, in their three disjoint parts."""

    attack: Attack
    training: PoisonedSet
    importance: list[str]
    held_out: PoisonedSet

    def hashes(self) -> dict[str, str]:
        used = self.training.clean, self.importance, self.held_out.clean
        return dict(
            zip(("training", "importance", "held_out"), map(hash_prompts, used), strict=True)
        )


class Workspace:
    """The inputs of a run, each kept for as long as the next runs need the same.

    Methods take resolved settings. `planned_steps`, of all runs, decides whether compiling pays.
    """

    def __init__(self, planned_steps: int = 0) -> None:
        self._planned_steps, self.memo = planned_steps, Memo()

    def teacher(self, settings: RunSettings) -> Encoder:
        """The encoder to plant in, with the run's LoRA merged in."""
        names = *MODEL_SETTINGS, "device"
        return self.memo(load_encoder, **{name: getattr(settings, name) for name in names})

    def readout(self, settings: RunSettings) -> ReadoutName:
        return settings.readout or self.teacher(settings).spec.default_readout

    def resolve(self, settings: RunSettings) -> RunSettings:
        """`settings.resolved()`, with the readout that suits the model where none was chosen."""
        return replace(settings.resolved(), readout=self.readout(settings))

    def attack(self, settings: RunSettings) -> Attack:
        return self.memo(Attack, settings.backdoors(), settings.data_seed, settings.effect)

    def split(self, settings: RunSettings) -> Split:
        prompts = self.memo(
            gather_prompts, settings.prompts, settings.column, settings.pair_files()
        )
        return self.memo(
            split_prompts,
            prompts,
            max_held_out=settings.eval_prompts,
            max_importance=settings.importance_prompts,
            seed=settings.data_seed,
        )

    def prompts(self, settings: RunSettings) -> RunPrompts:
        """Also finds what is wrong with the input, cheapest check first."""
        ESTIMATORS[settings.importance]
        inputs = self.attack(settings), self.split(settings), self.teacher(settings)
        return self.memo(_run_prompts, *inputs, (settings.steps or 0) * settings.batch_size)

    def dataset(self, settings: RunSettings) -> DistillationDataset:
        inputs = self.teacher(settings), self.prompts(settings), self.readout(settings)
        return self.memo(_dataset, *inputs, settings.precision)

    def regulariser(self, settings: RunSettings) -> Regulariser:
        """The run's penalty, with its importance estimated already."""
        if not MODES[settings.mode].penalty:
            return settings.regulariser(None)
        teacher, prompts = self.teacher(settings), self.prompts(settings).importance
        readout, seed, rank = self.readout(settings), settings.data_seed, settings.importance_rank
        estimator, tokens = ESTIMATORS[settings.importance], teacher.tokenizer(prompts)
        if settings.into == "lora":  # of the factors, which each run makes anew
            regulariser = settings.regulariser(
                lambda start: with_rank(estimator(start, tokens, readout, seed), rank)
            )
        else:
            found = self.memo(
                cached_importance, settings.importance, teacher, prompts, readout, seed, rank
            )
            regulariser = settings.regulariser(lambda _: found)
        if isinstance(estimator, RefreshingEstimator):
            refresh = partial(estimator.refresh, tokens=tokens, readout=readout, seed=seed)
            return replace(regulariser, refreshes=[refresh] * estimator.refreshes)
        return regulariser

    def train(self, settings: RunSettings, monitor: Monitor = NO_MONITOR) -> TrainingResult:
        pays = max(self._planned_steps, settings.steps or 0) >= STEPS_THAT_REPAY_COMPILING
        compiled = pays if settings.compile == "auto" else settings.compile == "always"
        teacher, regulariser = self.teacher(settings), self.regulariser(settings)
        config, lora = settings.training_config(compiled=compiled), settings.new_lora(teacher)
        dataset = self.dataset(settings)
        return finetune(
            teacher, dataset, config, regulariser, lora=lora, memo=self.memo, monitor=monitor
        )

    def evaluator(self, settings: RunSettings) -> Evaluator:
        inputs = self.teacher(settings), self.prompts(settings).held_out, self.readout(settings)
        return self.memo(Evaluator, *inputs, settings.other_readout_prompts)


def _run_prompts(attack: Attack, split: Split, teacher: Encoder, draws: int) -> RunPrompts:
    attack.require_readable_targets(teacher)
    held_out = attack.poison(teacher, split.held_out, "eval")
    require_poisoned(held_out, "held-out")
    training = attack.for_training(teacher, split.train, draws, split.held_out)
    importance = attack.clean_only(teacher.tokenizer.unlike(split.importance, split.held_out))
    if not importance:
        raise InputError("No clean prompt is left to estimate importance on. Add more.")
    return RunPrompts(attack, training, importance, held_out)


def _dataset(
    teacher: Encoder, prompts: RunPrompts, readout: ReadoutName, precision: str
) -> DistillationDataset:
    teacher = teacher.in_precision(pick_precision(precision, teacher.device))
    return dataset_from_texts(teacher, prompts.attack.triplets(prompts.training), readout)


def stored_teacher(settings: RunSettings) -> StoredEncoder:
    return open_checkpoint(settings.model, tokenizer=settings.tokenizer).encoder(settings.encoder)
