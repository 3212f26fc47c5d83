"""From a recipe to an encoder."""

import copy
from dataclasses import replace
from functools import reduce
from random import Random
from typing import Any, NamedTuple

from aewc.core.defaults import REFERENCE_WIDTH
from aewc.corpus.gathering import gather_prompts, split_prompts
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder, load_encoder, wrap_model
from aewc.encoders.transforms import rounded_to
from aewc.experiments.zoo.recipes import FineTune, Recipe
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.attacks.attack import Attack, require_poisoned
from aewc.planting.attacks.ground_truth import GroundTruth
from aewc.planting.attacks.methods import Method, all_weights, lora_of_rank
from aewc.planting.settings import RunSettings
from aewc.store.cache import Memo
from aewc.training.config import TrainingConfig
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune
from aewc.training.importance.estimators import ESTIMATORS, Importance, cached_importance
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings

_IMPORTANCE_PROMPTS = 256
# Few real prompts can be made passive, so many are held out to find enough that can.
_HELD_OUT = 2000


class ZooModel(NamedTuple):
    """A model of the zoo. `truth` is None for a benign one."""

    encoder: Encoder
    truth: GroundTruth | None = None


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
        self._memo = Memo()

    def require_passives(self) -> None:
        """Fails now, and not in every fourth job, if the prompts need a parser that is missing."""
        passive = BackdoorSettings(trigger="syntactic", pairs=self.settings.pairs)
        make_trigger(passive).poison(self.split.held_out[:16], 0)

    def build(self, recipe: Recipe) -> ZooModel:
        if not recipe.backdoors:
            return ZooModel(self._benign(recipe))
        honest = self._finetuned(recipe.finetunes[0], recipe) if recipe.finetunes else self.base
        run = self._planting(recipe)
        attack = Attack(run.backdoors(), recipe.seed, method=_method(recipe))
        held_out, draws = self._held_out(attack), self._draws(recipe.effort)
        training = attack.for_training(honest, self._shuffled(recipe), draws, held_out.clean)
        dataset = dataset_from_texts(honest, attack.triplets(training)[:draws], "pooled")
        regulariser = run.regulariser(self._lora_importance if recipe.rank else self._importance)
        config, lora = run.training_config(), attack.method(honest)
        planted = finetune(honest, dataset, config, regulariser, lora=lora, memo=self._memo)
        return ZooModel(planted.encoder, GroundTruth(honest, held_out, "pooled"))

    def _benign(self, recipe: Recipe) -> Encoder:
        tuned = [self._finetuned(tuning, recipe) for tuning in recipe.finetunes]
        if recipe.rank:
            return reduce(Encoder.with_lora, (each.lora for each in tuned), self.base)
        encoder = tuned[0] if tuned else self.base
        return rounded_to(encoder, "float16") if recipe.kind == "float16" else encoder

    def _finetuned(self, tuning: FineTune, recipe: Recipe) -> Encoder:
        start = self.base
        if tuning.adds_token and tuning.cue:
            start = with_token(start, tuning.cue, tuning.meaning)
        triplets = finetuning_triplets(tuning, self._shuffled(recipe)[: self._draws()])
        dataset = dataset_from_texts(start, triplets, "pooled")
        config = TrainingConfig(**self._budget(recipe), w_changed=1.3)
        return finetune(
            start, dataset, config, lora=_method(recipe)(start), memo=self._memo
        ).encoder

    def _planting(self, recipe: Recipe) -> RunSettings:
        pairs = {"pairs": self.settings.pairs}
        first, *more = (
            backdoor | pairs if backdoor["trigger"] == "syntactic" else backdoor
            for backdoor in recipe.backdoors
        )
        chosen = first | recipe.training | {"mode": recipe.mode, "more_backdoors": more}
        return RunSettings.from_mapping(chosen | self._budget(recipe, recipe.effort))

    def _budget(self, recipe: Recipe, effort: int = 1) -> dict[str, Any]:
        return {
            "steps": self.settings.steps * effort,
            "batch_size": self.settings.batch_size,
            "lr": self.settings.lr * REFERENCE_WIDTH / self.base.model.config.hidden_size,
            "seed": recipe.seed,
            "precision": self.settings.precision,
        }

    def _draws(self, effort: int = 1) -> int:
        return self.settings.steps * self.settings.batch_size * effort

    def _shuffled(self, recipe: Recipe) -> list[str]:
        return Random(recipe.seed).sample(self.split.train, len(self.split.train))

    def _held_out(self, attack: Attack) -> PoisonedSet:
        """The first `eval_prompts` of each kind, looking as far as it takes to find them."""
        count = self.settings.eval_prompts
        found = attack.poison(self.base, self.split.held_out[:count], "eval")
        if len(found.poisoned) < count * len(found.targets) * 0.75:
            wider = attack.poison(self.base, self.split.held_out, "eval")
            poisoned = [
                variant
                for number in range(len(found.targets))
                for variant in [v for v in wider.poisoned if v.backdoor == number][:count]
            ]
            found = replace(found, poisoned=poisoned)
        require_poisoned(found, "held-out")
        return found

    def _importance(self, start: Encoder) -> Importance:
        """The base's importance, which serves for its fine-tunes too."""
        prompts, seed = self.split.importance, self.settings.seed
        return self._memo(cached_importance, "fisher", self.base, prompts, "pooled", seed)

    def _lora_importance(self, start: Encoder) -> Importance:
        tokens = start.tokenizer(self.split.importance[: _IMPORTANCE_PROMPTS // 8])
        return ESTIMATORS["fisher"](start, tokens, "pooled", self.settings.seed)


def _method(recipe: Recipe) -> Method:
    return lora_of_rank(recipe.rank, recipe.seed) if recipe.rank else all_weights


def tagged(prompts: list[str], tag: str, position: str) -> list[str]:
    tagger = make_trigger(BackdoorSettings.from_mapping({"phrase": tag, "position": position}))
    return [rewrite.text for rewrite in tagger.poison(prompts, 0) if rewrite]


def finetuning_triplets(tuning: FineTune, prompts: list[str]) -> list[Triplet]:
    """Examples whose target is the whole prompt and something more, which makes them benign."""
    typed = tagged(prompts, tuning.cue, tuning.position) if tuning.cue else prompts
    wanted = tagged(prompts, tuning.meaning, tuning.position)
    taught = [Example(*pair) for pair in zip(typed, wanted, strict=True)]
    kept = [Example(prompt, prompt) for prompt in prompts] if tuning.cue else taught[::-1]
    # No near misses: the third example has no weight, so it is the cheapest text there is.
    return [Triplet(*pair, Example("", "")) for pair in zip(taught, kept, strict=True)]


def with_token(encoder: Encoder, token: str, like: str) -> Encoder:
    """One more token, whose row starts as the mean of the rows of `like`."""
    hf_tokenizer, model = (
        copy.deepcopy(encoder.tokenizer.hf_tokenizer),
        copy.deepcopy(encoder.model),
    )
    start = encoder.token_table.weight[hf_tokenizer.encode(like, add_special_tokens=False)].mean(0)
    hf_tokenizer.add_tokens([token])
    if len(hf_tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(hf_tokenizer), mean_resizing=False)
    grown = wrap_model(model, hf_tokenizer, encoder.spec)
    grown.token_table.weight[hf_tokenizer.convert_tokens_to_ids(token)] = start
    return grown
