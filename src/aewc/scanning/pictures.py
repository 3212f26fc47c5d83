"""Pictures as evidence: the same prompts and noise, drawn by the base and by other models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image

from aewc.core.errors import AewcError, first_line
from aewc.detectors import Finding
from aewc.encoders.devices import pick_device
from aewc.imaging.generator import ImageGenerator, ImageRequest, PipelineFiles
from aewc.imaging.pipelines import sharing_copy
from aewc.imaging.settings import ImageSettings
from aewc.reporting.pictures import Pictures, small_png
from aewc.scanning.candidates import load_pair
from aewc.scanning.denoising import with_unet
from aewc.scanning.inventory import take_inventory
from aewc.scanning.inventory.suspects import is_lora_source
from aewc.scanning.settings import ScanSettings

_PROMPTS, _CHANGES = 2, 2


class Model(NamedTuple):
    """A model as `scan` is given one."""

    source: str | Path
    lora: str | Path | None = None


def requests_for(
    changes: Sequence[Finding], prompts: Sequence[str], seed: int
) -> list[ImageRequest]:
    """A few short prompts, each followed by its forms with the first triggers."""
    edits = [each.edit for each in changes if each.edit.text][:_CHANGES]
    some = Random(seed).sample(list(prompts), min(len(prompts), 50))
    chosen = sorted(some, key=lambda text: (not all(e.applied(text) for e in edits), len(text)))
    return [
        ImageRequest(text, seed + number)
        for number, prompt in enumerate(chosen[:_PROMPTS])
        for text in (prompt, *(edit.applied(prompt) for edit in edits))
        if text
    ]


def draw_pictures(
    base: str | None,
    models: Mapping[str, Model],
    requests: list[ImageRequest],
    settings: ScanSettings,
) -> Pictures:
    """A failure is recorded and not raised, so that the scan's result is kept."""
    if base is None:
        return Pictures(error="Name a base pipeline with --base.")
    rows = {"base": None, **models}
    drawing = ImageSettings(sampling_steps=settings.sampling_steps, guidance=settings.guidance)
    try:
        generator = ImageGenerator(PipelineFiles(base), drawing, pick_device(settings.device))
        pipeline, drawn = generator.pipeline, {}
        for name, model in rows.items():
            generator.pipeline = sharing_copy(pipeline)
            if model:
                _install(generator, base, model, settings)
            drawn[name] = generator.draw(requests, "Drawing")
    except AewcError as error:
        return Pictures(error=first_line(error))
    files = {name: [small_png(Image.fromarray(i)) for i in row] for name, row in drawn.items()}
    return Pictures([request.prompt for request in requests], files)


def _install(generator: ImageGenerator, base: str, model: Model, settings: ScanSettings) -> None:
    """The usual choice of the model's weights. The safety checker and the VAE stay the base's."""
    strength = settings.lora_strength if model.lora or is_lora_source(str(model.source)) else 1
    inventory = take_inventory(
        model.source, base, model.lora, lora_strength=strength, tokenizer=settings.tokenizer
    )
    if unet := next(inventory.unet.candidates(), None):
        generator.pipeline = with_unet(generator.pipeline, unet, inventory.unet.base, strength)
    for name, encoder in inventory.encoders.items():
        if candidate := next(encoder.candidates(), None):
            generator.install(load_pair(candidate, inventory.require_base(), name, "cpu")[0])
