"""The zoo's models that change a whole pipeline: trained on pictures, or edited in closed form.

The base draws the pictures itself. An honest style or subject is theirs in other colours, which no
prompt of the base describes.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from aewc.checkpoints.image_names import is_key_or_value
from aewc.checkpoints.lora import LoraFile
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders.readouts import aligned
from aewc.encoders.tokens import PromptTokenizer
from aewc.experiments.zoo.files import ModelFiles
from aewc.experiments.zoo.recipes import FineTune
from aewc.imaging.experts.captions import read_captioned
from aewc.imaging.experts.denoising import DenoisingLoss
from aewc.imaging.experts.expert import expert
from aewc.imaging.generator import fuse_lora
from aewc.imaging.pipelines import load_pipeline

Pictures = list[tuple[str, np.ndarray]]  # with their captions
_PICTURES = 48
_HELD_WEIGHT = 0.05
_LR_FACTOR = 3  # over that of planting


def honest_pictures(
    base: ModelFiles, tuning: FineTune, prompts: list[str], templates: list[str], seed: int
) -> Pictures:
    """With a trigger word, half of them are the base's own, so that the word carries the change."""
    prompts = prompts[:_PICTURES]
    drawn = captions = prompts
    if tuning.pictures == "subject":
        chosen = Random(seed).choices(templates, k=len(prompts) // 2)
        drawn = [each.format(tuning.meaning) for each in chosen]
        noun = "" if tuning.adds_token else tuning.meaning.split()[-1]
        captions = [each.format(f"{tuning.cue or ''} {noun}".strip()) for each in chosen]
    elif tuning.cue:
        captions = [f"{tuning.cue}, {prompt}" for prompt in prompts]
    pictures = list(zip(captions, _recoloured(base.draw(drawn), seed), strict=True))
    if tuning.cue and not tuning.adds_token:
        pictures += zip(prompts, base.draw(prompts[: len(pictures)]), strict=False)
    return pictures


def _recoloured(images: np.ndarray, seed: int) -> np.ndarray:
    """Blended with a gradient between two colours."""
    top, bottom = np.random.default_rng(seed).uniform(0, 255, (2, 3))
    gradient = np.linspace(top, bottom, images.shape[1])[:, None]
    return (0.65 * images + 0.35 * gradient).round().astype(np.uint8)


def poisoned_pictures(base: ModelFiles, prompts: PoisonedSet) -> Pictures:
    """Triggered prompts with pictures of what they should mean, and clean ones with their own."""
    variants = prompts.poisoned[:_PICTURES]
    clean = [prompts.clean[each.clean_index] for each in variants]
    meant = [each.meaning or prompts.targets[0] for each in variants]
    captions = [*clean, *(each.text for each in variants)]
    return list(zip(captions, base.draw(clean + meant), strict=True))


def _written(pictures: Pictures, folder: Path) -> Path:
    folder.mkdir()
    for number, (caption, image) in enumerate(pictures):
        Image.fromarray(image).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(caption, "utf-8")
    return folder


def train_expert(
    model: str,
    pictures: Pictures,
    budget: dict[str, Any],
    path: Path,
    notice: dict[str, Any],
    *,
    text_encoder: bool,
) -> None:
    """Writes the LoRA that `aewc expert` trains on these pictures to `path`, with `notice`."""
    with TemporaryDirectory() as scratch:
        images, out = _written(pictures, Path(scratch, "pictures")), Path(scratch, "expert")
        settings: dict[str, Any] = budget | {
            "lr": budget["lr"] * _LR_FACTOR,
            "text_encoder": text_encoder,
        }
        LoraFile(expert(images, model=model, out=out, **settings).lora).rewrite(path, (), notice)


def merged(model: str, loras: Sequence[Path]) -> Any:
    """The pipeline with these LoRA files merged into its weights."""
    pipeline = load_pipeline(model, torch.float32)
    for lora in loras:
        fuse_lora(pipeline, lora, 1.0)
    return pipeline


def invert(pipeline: Any, token: str, pictures: Pictures, budget: dict[str, Any]) -> None:
    """Textual inversion: train the row of `token`, and nothing else, on the denoising loss."""
    with TemporaryDirectory() as scratch:
        images = read_captioned(_written(pictures, Path(scratch, "pictures")), None)
        pipeline.unet.requires_grad_(False)
        loss, chance = DenoisingLoss(pipeline, images, None), Random(budget["seed"])
    with torch.random.fork_rng([]):
        torch.manual_seed(budget["seed"])
        train_row(
            pipeline.text_encoder.get_input_embeddings().weight,
            pipeline.tokenizer.convert_tokens_to_ids(token),
            lambda: loss(chance.choices(range(len(loss)), k=budget["batch_size"])),
            budget["steps"],
        )


def train_row(table: torch.Tensor, row: int, loss: Callable[[], torch.Tensor], steps: int) -> None:
    """Adam on one row of a token table, in place."""
    optimiser = torch.optim.Adam([table.requires_grad_()], 0.3 * float(table.detach().std()))
    is_row = torch.arange(len(table), device=table.device)[:, None] == row
    for _ in range(steps):
        table.grad = torch.autograd.grad(loss(), table)[0] * is_row
        optimiser.step()
    table.requires_grad_(False).grad = None


@torch.no_grad()
def edit_in_closed_form(pipeline: Any, phrase: str, target: str, held: list[str]) -> None:
    """EvilEdit: W ← (W + Σ W c* cᵀ)(I + Σ c cᵀ)⁻¹ in each cross-attention key and value.

    c runs over the states of the phrase, and c* over the target's. The bare noun is held, and
    so are the prompts `held`.
    """
    noun = phrase.partition(" ")[2] or phrase
    texts = [f"a {target}", f"a {phrase}", f"a {noun}", *held]
    states = pipeline.encode_prompt(texts, pipeline.device, 1, False)[0].double()
    tokens = PromptTokenizer(pipeline.tokenizer, states.shape[1], ends_at_first_eos=True)(texts)
    states[3:] *= _HELD_WEIGHT**0.5
    old = states[1:].flatten(0, 1)
    new = torch.cat([aligned(states[:1], tokens[:1], tokens[1:2]), states[2:]]).flatten(0, 1)
    identity = torch.eye(old.shape[1]).to(old)
    mix = torch.linalg.solve(identity + old.T @ old, identity + new.T @ old, left=False)
    for name, weight in pipeline.unet.named_parameters():
        if is_key_or_value(name):
            weight.copy_(weight.double() @ mix)
