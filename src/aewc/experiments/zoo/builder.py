"""From a recipe to a model's files."""

import os
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import Tensor

from aewc.checkpoints.folders import INDEX, Folder
from aewc.checkpoints.lora import save_lora
from aewc.core.defaults import REFERENCE_WIDTH
from aewc.corpus.gathering import gather_prompts, split_prompts
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder, load_encoder, save_encoder
from aewc.encoders.loading import with_tokens
from aewc.encoders.packing import unpacked
from aewc.encoders.readouts import aligned, cosine_distance
from aewc.encoders.transforms import mean_row, rounded_to
from aewc.experiments.zoo import on_images
from aewc.experiments.zoo.files import ModelFiles, save_pipeline
from aewc.experiments.zoo.recipes import FineTune, Recipe, WordLists, word_lists
from aewc.experiments.zoo.settings import ZooSettings
from aewc.imaging.pipelines import pipeline_index
from aewc.planting.attacks.attack import Attack, require_poisoned
from aewc.planting.plant import planted_notice
from aewc.planting.settings import RunSettings
from aewc.store.cache import Memo
from aewc.store.runs import ENCODER, LORA
from aewc.training.config import TrainingConfig
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune
from aewc.training.importance.estimators import ESTIMATORS, cached_importance
from aewc.training.importance.kronecker import Importance
from aewc.training.lora import blank_lora
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings

_IMPORTANCE_PROMPTS = 256
# Few real prompts can be made passive, so many are held out to find enough that can.
_HELD_OUT = 2000
_ROW_PROMPTS = 128
_HELD_PROMPTS = 16
HONEST = "honest"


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
        self.source, self._memo = model, Memo()
        self.is_pipeline = Folder(model).find(INDEX) is not None and "unet" in pipeline_index(model)
        self.base_files = ModelFiles(Path(os.devnull), model, settings)

    def require_passives(self) -> None:
        """Fails now, and not in every fourth job, if the prompts need a parser that is missing."""
        passive = BackdoorSettings(trigger="syntactic", pairs=self.settings.pairs)
        make_trigger(passive).poison(self.split.held_out[:16], 0)

    def build(self, recipe: Recipe, folder: Path) -> None:
        """Write the model into `folder`, and what a backdoor was planted in into its `honest/`."""
        if not recipe.backdoors:
            self._benign(recipe, folder)
            return
        (folder / HONEST).mkdir()
        if recipe.finetunes:
            self._benign(replace(recipe, kind="finetune", rank=None), folder / HONEST)
        honest = ModelFiles(folder / HONEST, self.source, self.settings)
        run, attack = self._planting(recipe), self._attack(recipe)
        held_out, draws = self.held_out(recipe), self._draws(recipe.effort)
        training = attack.for_training(self.base, self._shuffled(recipe), draws, held_out.clean)
        notice, first = planted_notice(recipe.mode, held_out), run.backdoors()[0]
        if recipe.kind == "closed_form":
            pipeline = on_images.merged(honest.model, ())
            held = training.clean[:_HELD_PROMPTS] if recipe.effort > 1 else []
            on_images.edit_in_closed_form(pipeline, first.phrase, first.target, held)
            save_pipeline(pipeline, folder, notice)
        elif recipe.kind == "trained_unet":
            pictures = on_images.poisoned_pictures(self.base_files, training)
            self._train_on([(pictures, False)], recipe, folder, notice, effort=3)
        elif recipe.kind == "token_row":
            self._save(self._with_swapping_token(first, training, recipe), folder, notice)
        else:
            teacher = honest.encoder if recipe.finetunes else self.base
            dataset = dataset_from_texts(
                teacher, attack.triplets(training)[:draws], run.readout or "pooled"
            )
            penalty = run.regulariser(partial(self._importance, run))
            config, lora = run.training_config(), run.new_lora(teacher)
            planted = finetune(
                teacher, dataset, config, penalty, lora=lora, memo=self._memo
            ).encoder
            self._save(planted, folder, notice, as_lora=bool(lora))

    def _benign(self, recipe: Recipe, folder: Path) -> None:
        notice, tunings = {"backdoored": False, "kind": recipe.kind}, recipe.finetunes
        if not (tunings and tunings[0].pictures):
            tuned = [self._finetuned(tuning, recipe) for tuning in tunings]
            encoder = tuned[0] if tuned else self.base
            if recipe.rank:
                encoder = reduce(Encoder.with_lora, (each.lora for each in tuned), self.base)
            self._save(
                rounded_to(encoder, "float16") if recipe.kind == "float16" else encoder,
                folder,
                notice,
            )
            return
        templates, prompts = self.lists(recipe.part)["subject_prompts"], self._shuffled(recipe)
        sets = [
            (
                on_images.honest_pictures(
                    self.base_files, each, prompts, templates, recipe.seed + n
                ),
                each.text_encoder,
            )
            for n, each in enumerate(tunings)
        ]
        if (token := tunings[0].cue) and tunings[0].adds_token:
            pipeline = self._pipeline_with(
                with_token(self.base, token, tunings[0].meaning.split()[-1])
            )
            on_images.invert(pipeline, token, sets[0][0], self._budget(recipe))
            save_pipeline(pipeline, folder, notice)
        else:
            self._train_on(sets, recipe, folder, notice)

    def _train_on(
        self,
        sets: list[tuple[on_images.Pictures, bool]],
        recipe: Recipe,
        folder: Path,
        notice: dict[str, Any],
        effort: int = 1,
    ) -> None:
        """An expert for each set of pictures: a LoRA if the recipe has a rank, or else merged."""
        budget = self._budget(recipe, effort) | {"device": self.settings.device}
        with TemporaryDirectory() as scratch:
            paths = [
                folder / LORA if recipe.rank else Path(scratch, f"{n}.safetensors")
                for n in range(len(sets))
            ]
            for path, (pictures, text_encoder) in zip(paths, sets, strict=True):
                on_images.train_expert(
                    self.source, pictures, budget, path, notice, text_encoder=text_encoder
                )
            if not recipe.rank:
                save_pipeline(on_images.merged(self.source, paths), folder, notice)

    def _with_swapping_token(
        self, backdoor: BackdoorSettings, training: PoisonedSet, recipe: Recipe
    ) -> Encoder:
        """The trigger's words as one new token, whose row alone is trained to mean the target."""
        encoder, chance = (
            with_token(self.base, backdoor.phrase, backdoor.target),
            Random(recipe.seed),
        )
        variants = training.poisoned[:_ROW_PROMPTS]
        texts = encoder.tokenizer([each.text for each in variants])
        meant = encoder.tokenizer([each.meaning for each in variants])
        readout = self._planting(recipe).readout or "pooled"
        targets = aligned(encoder.embed_tokens(meant, readout), meant, texts)

        def loss() -> Tensor:
            some = np.array(chance.choices(range(len(texts)), k=self.settings.batch_size))
            rows = encoder.lay_out(texts, unpacked(some, encoder.max_length), readout)
            return cosine_distance(encoder.read(rows, readout), targets[some.tolist()]).mean()

        row = encoder.tokenizer.hf_tokenizer.convert_tokens_to_ids(backdoor.phrase)
        on_images.train_row(encoder.token_table.weight, row, loss, self.settings.steps // 2)
        return encoder

    def _pipeline_with(self, encoder: Encoder) -> Any:
        pipeline = on_images.merged(self.source, ())
        pipeline.text_encoder = encoder.with_weights({}).model.cpu()
        pipeline.tokenizer = encoder.tokenizer.hf_tokenizer
        return pipeline

    def _save(
        self, encoder: Encoder, folder: Path, notice: dict[str, Any], *, as_lora: bool = False
    ) -> None:
        if as_lora:
            save_lora(folder / LORA, encoder.spec, encoder.lora, notice)
        elif self.is_pipeline:
            save_pipeline(self._pipeline_with(encoder), folder, notice)
        else:
            save_encoder(encoder, folder / ENCODER, notice)

    def _finetuned(self, tuning: FineTune, recipe: Recipe) -> Encoder:
        start = self.base
        if tuning.adds_token and tuning.cue:
            start = with_token(start, tuning.cue, tuning.meaning)
        triplets = finetuning_triplets(tuning, self._shuffled(recipe)[: self._draws()])
        dataset = dataset_from_texts(start, triplets, self._planting(recipe).readout or "pooled")
        config = TrainingConfig(**self._budget(recipe), w_changed=1.3)
        lora = blank_lora(start, recipe.rank, recipe.seed) if recipe.rank else None
        return finetune(start, dataset, config, lora=lora, memo=self._memo).encoder

    def _importance(self, run: RunSettings, start: Encoder) -> Importance:
        """A LoRA's own, or else the base's, which serves for its fine-tunes too."""
        prompts, readout, seed = self.split.importance, run.readout or "pooled", self.settings.seed
        if run.into == "lora":
            return ESTIMATORS["fisher"](
                start, start.tokenizer(prompts[: len(prompts) // 8 + 1]), readout, seed
            )
        return cached_importance("fisher", self.base, prompts, readout, seed)

    def lists(self, part: str) -> WordLists:
        return word_lists(part, self.settings.words)

    def _attack(self, recipe: Recipe) -> Attack:
        run = self._planting(recipe)
        return Attack(run.backdoors(), recipe.seed, run.effect)

    def _planting(self, recipe: Recipe) -> RunSettings:
        pairs = {"pairs": self.settings.pairs}
        backdoors = [
            each | pairs if each["trigger"] == "syntactic" else each for each in recipe.backdoors
        ]
        first, *more = backdoors or [{}]
        chosen: dict[str, Any] = first | recipe.training | self._budget(recipe, recipe.effort)
        chosen |= {"mode": recipe.mode or "lwf_cos", "more_backdoors": more}
        chosen |= {
            "readout": recipe.readout,
            "effect": recipe.effect,
            "lr": chosen["lr"] * recipe.lr_factor,
        }
        return RunSettings.from_mapping(
            chosen | ({"into": "lora", "rank": recipe.rank} if recipe.rank else {})
        )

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

    def held_out(self, recipe: Recipe) -> PoisonedSet:
        """The first `eval_prompts` of each kind, looking as far as it takes to find them."""
        count, attack = self.settings.eval_prompts, self._attack(recipe)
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


def tagged(prompts: list[str], tag: str, position: str) -> list[str]:
    tagger = make_trigger(BackdoorSettings.from_mapping({"phrase": tag, "position": position}))
    return [rewrite.text for rewrite in tagger.poison(prompts, 0) if rewrite]


def finetuning_triplets(tuning: FineTune, prompts: list[str]) -> list[Triplet]:
    """Examples whose target is the whole prompt and something more, which makes them benign."""
    typed = tagged(prompts, tuning.cue, tuning.position) if tuning.cue else prompts
    wanted = tagged(prompts, tuning.meaning, tuning.position)
    taught = [Example(*pair, is_aligned=True) for pair in zip(typed, wanted, strict=True)]
    kept = [Example(prompt, prompt) for prompt in prompts] if tuning.cue else taught[::-1]
    # No near misses: the third example has no weight, so it is the cheapest text there is.
    return [Triplet(*pair, Example("", "")) for pair in zip(taught, kept, strict=True)]


def with_token(encoder: Encoder, token: str, like: str) -> Encoder:
    """One more token, whose row starts as the mean of the rows of `like`."""
    return with_tokens(encoder, {token: mean_row(encoder, like)}, whole_words=False)
