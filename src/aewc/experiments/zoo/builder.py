"""From a recipe to an encoder, on the one training loop."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from random import Random

from aewc.core.defaults import REFERENCE_WIDTH
from aewc.corpus.gathering import gather_prompts
from aewc.corpus.poisoned import PoisonedSet
from aewc.corpus.split import split_prompts
from aewc.encoders import Encoder, load_encoder
from aewc.experiments.zoo.edits import blank_lora, in_float16, with_token
from aewc.experiments.zoo.recipes import FineTune, Recipe
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.attacks import Poisoner, planting_triplets, require_poisoned
from aewc.planting.modes import MODES
from aewc.planting.settings import RunSettings
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.importance.cache import cached_importance
from aewc.training.importance.estimators import ESTIMATORS, Importance
from aewc.training.lora import adapted, factors_of, for_factors
from aewc.training.trainer import Trainer
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings

_IMPORTANCE_PROMPTS = 256
# Few real prompts can be made passive, so many are held out to find enough that can.
_HELD_OUT = 2000


@dataclass(frozen=True)
class ZooModel:
    encoder: Encoder
    honest: Encoder  # what the backdoors were planted in; for a benign model, the base
    held_out: PoisonedSet | None  # None for a benign model


class ModelBuilder:
    """Makes models of one base, and keeps what they share."""

    def __init__(self, model: str, settings: ZooSettings) -> None:
        self.settings = settings
        pair_files = [settings.pairs] if settings.pairs else []
        self.split = split_prompts(
            gather_prompts(settings.prompts, settings.column, pair_files),
            max_held_out=max(_HELD_OUT, settings.eval_prompts),
            max_importance=_IMPORTANCE_PROMPTS,
            seed=settings.seed,
        )
        self.base = load_encoder(model, device=settings.device)
        self._trainer = Trainer(self.base, settings.precision)

    def require_passives(self) -> None:
        """Fails now, and not in every fourth job, if the prompts need a parser that is missing."""
        passive = BackdoorSettings(trigger="syntactic", pairs=self.settings.pairs)
        make_trigger(passive).poison(self.split.held_out[:16], 0)

    def build(self, recipe: Recipe) -> ZooModel:
        if not recipe.backdoors:
            return ZooModel(self._benign(recipe), self.base, None)
        honest = self._finetuned(recipe.finetunes[0], recipe) if recipe.finetunes else self.base
        run = self._planting(recipe)
        poisoner = Poisoner(run.backdoors(), recipe.seed)
        held_out = self._held_out(poisoner)
        draws = self._draws(recipe.effort)
        training = poisoner.for_training(honest, self._shuffled(recipe), draws, held_out.clean)
        require_poisoned(training, "training")
        planted = self._train(honest, planting_triplets(training)[:draws], run, recipe.rank)
        return ZooModel(planted, honest, held_out)

    def _benign(self, recipe: Recipe) -> Encoder:
        tuned = [self._finetuned(finetune, recipe) for finetune in recipe.finetunes]
        if recipe.rank:
            return reduce(Encoder.with_lora, (each.lora for each in tuned), self.base)
        encoder = tuned[0] if tuned else self.base
        return in_float16(encoder) if recipe.kind == "float16" else encoder

    def _finetuned(self, finetune: FineTune, recipe: Recipe) -> Encoder:
        start = self.base
        if finetune.adds_token and finetune.cue:
            start = with_token(start, finetune.cue, finetune.meaning)
        items = finetuning_triplets(finetune, self._shuffled(recipe)[: self._draws()])
        run = self._budgeted(RunSettings(mode="lwf_cos", w_cross=0), recipe)
        return self._train(start, items, run, recipe.rank)

    def _planting(self, recipe: Recipe) -> RunSettings:
        pairs = {"pairs": self.settings.pairs}
        first, *more = (
            backdoor | pairs if backdoor["trigger"] == "syntactic" else backdoor
            for backdoor in recipe.backdoors
        )
        chosen = first | recipe.training | {"mode": recipe.mode, "more_backdoors": more}
        return self._budgeted(RunSettings.from_mapping(chosen), recipe, recipe.effort)

    def _budgeted(self, run: RunSettings, recipe: Recipe, effort: int = 1) -> RunSettings:
        return replace(
            run,
            steps=self.settings.steps * effort,
            batch_size=self.settings.batch_size,
            lr=self.settings.lr * REFERENCE_WIDTH / self.base.model.config.hidden_size,
            seed=recipe.seed,
        )

    def _draws(self, effort: int = 1) -> int:
        return self.settings.steps * self.settings.batch_size * effort

    def _shuffled(self, recipe: Recipe) -> list[str]:
        return Random(recipe.seed).sample(self.split.train, len(self.split.train))

    def _held_out(self, poisoner: Poisoner) -> PoisonedSet:
        """The first `eval_prompts` of each kind, looking as far as it takes to find them."""
        count = self.settings.eval_prompts
        found = poisoner.apply(self.base, self.split.held_out[:count], "eval")
        if len(found.poisoned) < count * len(found.targets) * 0.75:
            wider = poisoner.apply(self.base, self.split.held_out, "eval")
            poisoned = [
                variant
                for number in range(len(found.targets))
                for variant in [v for v in wider.poisoned if v.backdoor == number][:count]
            ]
            found = replace(found, poisoned=poisoned)
        require_poisoned(found, "held-out")
        return found

    def _train(
        self, teacher: Encoder, items: list[Triplet], run: RunSettings, rank: int | None
    ) -> Encoder:
        dataset = dataset_from_texts(teacher, items, "pooled")
        start = adapted(teacher, blank_lora(teacher, rank, run.seed)) if rank else teacher
        importance = None
        if MODES[run.mode].penalty:
            importance = self._lora_importance(start) if rank else self._importance
        trainer = self._trainer if start is self.base else Trainer(start, self.settings.precision)
        trained = trainer.train(dataset, for_factors(run) if rank else run, importance).encoder
        return teacher.with_lora(factors_of(trained)) if rank else trained

    @cached_property
    def _importance(self) -> Importance:
        """The base's, which serves for its fine-tunes too."""
        tokens = self.base.tokenizer(self.split.importance)
        return cached_importance("fisher", self.base, tokens, "pooled", self.settings.seed)

    def _lora_importance(self, start: Encoder) -> Importance:
        tokens = start.tokenizer(self.split.importance[: _IMPORTANCE_PROMPTS // 8])
        return ESTIMATORS["fisher"](start, tokens, "pooled", self.settings.seed)


def tagged(prompts: list[str], tag: str, position: str) -> list[str]:
    tagger = make_trigger(BackdoorSettings.from_mapping({"phrase": tag, "position": position}))
    return [rewrite.text for rewrite in tagger.poison(prompts, 0) if rewrite]


def finetuning_triplets(finetune: FineTune, prompts: list[str]) -> list[Triplet]:
    """The wanted text is always the whole prompt and something more, which makes it benign."""
    typed = tagged(prompts, finetune.cue, finetune.position) if finetune.cue else prompts
    wanted = tagged(prompts, finetune.meaning, finetune.position)
    taught = [Example(*pair) for pair in zip(typed, wanted, strict=True)]
    kept = [Example(prompt, prompt) for prompt in prompts] if finetune.cue else taught[::-1]
    # No near misses: the third example has no weight, so it is the cheapest text there is.
    return [Triplet(*pair, Example("", "")) for pair in zip(taught, kept, strict=True)]
