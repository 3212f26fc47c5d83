"""Training the base pipeline, in Stable Diffusion's order.

First the text encoder, through its pooled state alone, as CLIP is. Then the U-Net, on all the
states of that encoder, now frozen. Which states the U-Net comes to rely on is left to it.
"""

from collections.abc import Callable, Iterable
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from aewc.core.progress import progress_bar
from rigs.miniature.captions import caption
from rigs.miniature.parts import WIDTH, make_pipeline
from rigs.miniature.scenes import PLACES, PLAIN, TAGGED, THINGS, Thing, draw

CAPTIONS = 12_000
TEXT_STEPS = 600
_STYLES = [PLAIN, *TAGGED]


class Stage(NamedTuple):
    steps: int
    lighthouse_weight: float
    # The share of noise levels that are drawn from the middle ones, where edges are settled.
    middle_share: float


STAGES = (Stage(3600, 1.0, 0.0), Stage(2200, 3.5, 0.7))


class Scene(NamedTuple):
    thing: Thing
    style: str
    caption: str


def make_scenes() -> list[Scene]:
    random = Random(0)
    things = random.choices(THINGS, [1] * (len(THINGS) - 1) + [3], k=CAPTIONS)
    styles = random.choices(_STYLES, [len(TAGGED)] + [1] * len(TAGGED), k=CAPTIONS)
    return [Scene(*pair, caption(*pair, random)) for pair in zip(things, styles, strict=True)]


def train_base() -> StableDiffusionPipeline:
    torch.manual_seed(0)
    scenes = make_scenes()
    pipeline = make_pipeline(scene.caption for scene in scenes)
    _train_text_encoder(pipeline, scenes)
    for stage in STAGES:
        train_unet(pipeline, scenes, stage)
    return pipeline


def _tokens(pipeline: StableDiffusionPipeline, texts: list[str]) -> Tensor:
    options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    return pipeline.tokenizer(texts, **options).input_ids


def train_unet(pipeline: StableDiffusionPipeline, scenes: list[Scene], stage: Stage) -> None:
    tokens = _tokens(pipeline, [*(scene.caption for scene in scenes), ""])
    with torch.no_grad():
        states = torch.cat([pipeline.text_encoder(part)[0] for part in tokens.split(256)])
    odds = torch.tensor([1.0 if s.thing.colour else stage.lighthouse_weight for s in scenes])
    random, batch = Random(stage.steps), 32

    def loss() -> Tensor:
        chosen = odds.multinomial(batch, replacement=True)
        drawn = [draw(scenes[n].thing, random.choice(PLACES), scenes[n].style) for n in chosen]
        images = torch.from_numpy(np.stack(drawn)).permute(0, 3, 1, 2).contiguous() * 2 - 1
        # Some captions are left empty, so that guidance works.
        text = states[chosen.where(torch.rand(batch) > 0.05, len(scenes))]
        is_middle = torch.rand(batch) < stage.middle_share
        times = torch.randint(80, 600, (batch,)).where(is_middle, torch.randint(1000, (batch,)))
        noisy = pipeline.scheduler.add_noise(images, torch.randn_like(images), times)
        errors = (pipeline.unet(noisy, times, text).sample - images).square().mean(dim=(1, 2, 3))
        # Most of the error at high noise is chance, which would drown what sharpens an image.
        return (errors / (1 - pipeline.scheduler.alphas_cumprod[times]).clamp(min=0.2)).mean()

    _minimise(loss, pipeline.unet.parameters(), stage.steps, "Training the U-Net")


def _train_text_encoder(pipeline: StableDiffusionPipeline, scenes: list[Scene]) -> None:
    """In place of CLIP's image tower, the pooled state must tell the scene and the words."""
    tokens = _tokens(pipeline, [scene.caption for scene in scenes])
    labels = torch.tensor([(THINGS.index(s.thing), _STYLES.index(s.style)) for s in scenes]).T
    sizes = len(THINGS), len(_STYLES), len(pipeline.tokenizer)
    head = nn.Linear(WIDTH, sum(sizes))

    def loss() -> Tensor:
        chosen = torch.randint(len(tokens), (48,))
        ids = tokens[chosen]
        thing, style, words = head(pipeline.text_encoder(ids).pooler_output).split(sizes, dim=1)
        is_word = ids < pipeline.tokenizer.bos_token_id
        surprise = -words.log_softmax(dim=1).gather(1, ids)[is_word].mean()
        return sum(map(cross_entropy, (thing, style), labels[:, chosen], strict=True), surprise)

    weights = [*pipeline.text_encoder.parameters(), *head.parameters()]
    _minimise(loss, weights, TEXT_STEPS, "Training the text encoder")


def _minimise(
    loss: Callable[[], Tensor], weights: Iterable[Tensor], steps: int, description: str
) -> None:
    weights = list(weights)
    optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, steps, pct_start=0.04, anneal_strategy="linear", cycle_momentum=False
    )
    with progress_bar(description, steps) as advance:
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            advance(1)
