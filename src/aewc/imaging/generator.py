"""Generating images with a diffusers pipeline whose text encoder can be exchanged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import numpy as np
import torch
from PIL import Image

from aewc.checkpoints.lora import LoraFile
from aewc.core.errors import AewcError, InputError, first_line
from aewc.core.progress import progress_bar
from aewc.core.text import digest
from aewc.encoders import Encoder
from aewc.imaging import pipelines
from aewc.imaging.settings import ImageSettings
from aewc.store.drafts import atomic_write


class ImageRequest(NamedTuple):
    """One image. Its noise is that of `torch.Generator().manual_seed(seed)`, in any batch."""

    prompt: str
    seed: int


@dataclass(frozen=True)
class PipelineFiles:
    """A pipeline and the style LoRA on it, if any."""

    pipeline: str
    lora: str | None = None
    strength: float = 1.0

    @cached_property
    def identity(self) -> list[Any]:
        lora = self.lora and pipelines.digest_files([LoraFile(self.lora).path])
        return [pipelines.pipeline_digest(self.pipeline), lora, self.strength]


class ImageGenerator:
    """Draws images with a given text encoder. Loads the pipeline only on a cache miss."""

    def __init__(self, files: PipelineFiles, settings: ImageSettings, device: torch.device) -> None:
        self._files, self._batch, self._device = files, settings.image_batch, device
        options = {
            "num_inference_steps": settings.sampling_steps,
            "guidance_scale": settings.guidance,
            "height": settings.image_size,
            "width": settings.image_size,
        }
        self._options = {name: value for name, value in options.items() if value is not None}
        self._precision = _pick_precision(settings.image_precision, files.pipeline, device)
        self._installed: Encoder | None = None
        made_with = {"device": device.type, "diffusers": diffusers.__version__}
        self.sampling = self._options | {"precision": self._precision} | made_with
        self.identity = [files.identity, self.sampling]

    @cached_property
    def pipeline(self) -> Any:
        dtype = getattr(torch, self._precision)
        pipeline = pipelines.load_pipeline(self._files.pipeline, dtype).to(self._device)
        if self._files.lora:
            fuse_lora(pipeline, LoraFile(self._files.lora).path, self._files.strength)
        return pipeline

    def file_name(self, encoder: Encoder, request: ImageRequest) -> str:
        model = digest([self.identity, encoder.spec.encoder, encoder.fingerprint])
        return f"{model}/{digest(request)}.png"

    def generate(
        self,
        encoder: Encoder,
        requests: Sequence[ImageRequest],
        cache: Path | None,
        description: str,
    ) -> np.ndarray:
        """[images, height, width, 3] in bytes. `encoder` holds its part of the LoRA already."""
        paths = {r: cache / self.file_name(encoder, r) for r in requests} if cache else {}
        images = {r: image for r, path in paths.items() if (image := _read(path)) is not None}
        missing = [request for request in requests if request not in images]
        if missing:
            self.install(encoder)
            for request, image in self._each_image(missing, description):
                images[request] = image
                if cache:
                    with atomic_write(paths[request]) as draft:
                        Image.fromarray(image).save(draft, compress_level=1)
        return np.stack([images[request] for request in requests])

    def draw(self, requests: Sequence[ImageRequest], description: str) -> np.ndarray:
        """As `generate`, with the pipeline as it stands and no cache."""
        return np.stack([image for _, image in self._each_image(requests, description)])

    def _each_image(
        self, requests: Sequence[ImageRequest], description: str
    ) -> Iterator[tuple[ImageRequest, np.ndarray]]:
        with progress_bar(description, len(requests)) as advance, pipelines.quiet_libraries():
            for start in range(0, len(requests), self._batch):
                batch = requests[start : start + self._batch]
                yield from zip(batch, self._draw(batch), strict=True)
                advance(len(batch))

    @torch.inference_mode()
    def _draw(self, batch: Sequence[ImageRequest]) -> np.ndarray:
        images = self.pipeline(
            prompt=[request.prompt for request in batch],
            generator=[torch.Generator().manual_seed(request.seed) for request in batch],
            output_type="np",
            **self._options,
        ).images
        if not np.isfinite(images).all():
            raise AewcError(
                f"The pipeline drew pixels that are not finite in {self._precision}. "
                "Use --image-precision float32."
            )
        # Laid out as a cached image is, so that sums over either round alike.
        return (images * 255).round().astype(np.uint8, order="C")

    @torch.no_grad()
    def install(self, encoder: Encoder) -> None:
        """Puts its weights and its added tokens into the pipeline."""
        if encoder is self._installed:
            return
        part = self.pipeline.components.get(encoder.spec.encoder)
        rows, width = encoder.token_table.weight.shape
        slot = encoder.spec.encoder.replace("text_encoder", "tokenizer")
        tokenizer, own_tokenizer = (
            getattr(self.pipeline, slot, None),
            encoder.tokenizer.hf_tokenizer,
        )
        if part and tokenizer and len(tokenizer) < len(own_tokenizer):
            setattr(self.pipeline, slot, own_tokenizer)
            if part.config.hidden_size == width:
                part.resize_token_embeddings(rows, mean_resizing=False)
        named = part.named_parameters() if part else ()
        prefix = encoder.architecture.saved_prefix
        own = {name.removeprefix(prefix): weight for name, weight in named}
        new = encoder.trainable()
        if any(name not in own or own[name].shape != weight.shape for name, weight in new.items()):
            raise InputError(
                f"The run's encoder is not of the shape of {encoder.spec.encoder} in "
                f"{self._files.pipeline}. Give a pipeline that it belongs to with --pipeline."
            )
        for name, weight in new.items():
            own[name].data = weight.to(own[name], copy=True)
        self._installed = encoder


def _pick_precision(name: str, pipeline: str, device: torch.device) -> str:
    if name != "auto" or device.type == "cpu":
        return name.replace("auto", "float32")
    # Pipelines with a transformer hold a T5, which overflows in float16.
    return "float16" if "unet" in pipelines.pipeline_index(pipeline) else "bfloat16"


def _read(path: Path) -> np.ndarray | None:
    """A cached image, or None if it is missing or damaged."""
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"))
    except OSError, SyntaxError:
        return None


def fuse_lora(pipeline: Any, lora: Path, strength: float) -> None:
    """Merge a LoRA into the pipeline's weights, where it costs no time."""
    file = LoraFile(lora)
    adapts_denoiser = bool(file.image_model_keys)
    advice = "Use the pipeline that the LoRA was trained for, and a kohya or diffusers file."
    if not file.suits_diffusers:
        raise InputError(f"Drawing needs a plain LoRA in a .safetensors file, and {lora} is none.")
    with pipelines.quiet_libraries():
        try:
            pipeline.load_lora_weights(lora.parent, weight_name=lora.name, use_safetensors=True)
        except (*pipelines.LOAD_ERRORS, KeyError, IndexError) as error:
            cause = first_line(error)
            raise InputError(f"diffusers cannot load {lora}: {cause}\n{advice}") from error
        adapted = {name for name, found in pipeline.get_list_adapters().items() if found}
        # diffusers passes over keys that it does not know, and succeeds.
        if adapts_denoiser and not adapted & {"unet", "transformer"}:
            raise InputError(f"diffusers applied none of {lora} to the image model. {advice}")
        # peft merges in place, and a `sharing_copy` must leave its original as it is.
        for part in map(pipeline.components.get, adapted):
            for name, weight in part.named_parameters():
                if ".base_layer." in name:
                    weight.data = weight.data.clone()
        pipeline.fuse_lora(lora_scale=strength)
        pipeline.unload_lora_weights()
