"""The denoising loss of a U-Net pipeline on captioned images."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor
from torch.nn.functional import mse_loss

from aewc.checkpoints.folders import Folder
from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.imaging.experts.captions import CaptionedImage, open_square
from aewc.imaging.pipelines import pipeline_index

_TRAINABLE = ("StableDiffusionPipeline", "StableDiffusionXLPipeline")


def require_trainable(source: str) -> None:
    kind = pipeline_index(source).get("_class_name")
    if kind not in _TRAINABLE:
        raise InputError(
            f"{source} is a {kind}, and `aewc expert` trains only {' and '.join(_TRAINABLE)}. "
            "Train its LoRA with another tool; `aewc plant --lora` takes that file."
        )
    scheduler = (Folder(source) / "scheduler").json("scheduler_config.json") or {}
    vae = (Folder(source) / "vae").json("config.json") or {}
    # Any sampler of a DDPM-trained model has betas. EDM and flow schedules have none.
    has_other_noise = scheduler and not scheduler.keys() & {"beta_schedule", "trained_betas"}
    shifts_latents = any(map(vae.get, ("latents_mean", "latents_std", "shift_factor")))
    if has_other_noise or scheduler.get("timestep_type") == "continuous" or shifts_latents:
        unlike = "standardised latents" if shifts_latents else scheduler.get("_class_name")
        raise InputError(
            f"{source} uses {unlike}, and `aewc expert` trains only with DDPM noise on scaled "
            "latents. Train its LoRA with another tool; `aewc plant --lora` takes that file."
        )


class DenoisingLoss:
    """The diffusion training loss of a batch, given as indices into the images."""

    def __init__(self, pipeline: Any, images: Sequence[CaptionedImage], side: int | None) -> None:
        self._pipeline = pipeline
        self._schedule = DDPMScheduler.from_config(pipeline.scheduler.config)
        self._side = side or pipeline.unet.config.sample_size * pipeline.vae_scale_factor
        self._captions = [image.caption for image in images]
        self._means, self._deviations = self._encode(images)

    def __len__(self) -> int:
        return len(self._captions)

    @torch.no_grad()
    def _encode(self, images: Sequence[CaptionedImage]) -> tuple[Tensor, Tensor]:
        """The latents' means and deviations, computed once so that training never runs the VAE."""
        vae, means, deviations = self._pipeline.vae, [], []
        with progress_bar("Encoding the images", len(images)) as advance:
            for image in images:
                square = open_square(image.path, self._side)
                pixels = self._pipeline.image_processor.preprocess(square)
                latent = vae.encode(pixels.to(vae.device)).latent_dist
                means.append(latent.mean.cpu() * vae.config.scaling_factor)
                deviations.append(latent.std.cpu() * vae.config.scaling_factor)
                advance(1)
        return torch.cat(means), torch.cat(deviations)

    def __call__(self, batch: list[int]) -> Tensor:
        device = self._pipeline.unet.device
        clean = torch.normal(self._means[batch], self._deviations[batch]).to(device)
        noise = torch.randn_like(clean)
        times = torch.randint(len(self._schedule), (len(batch),), device=device)
        prediction = self._pipeline.unet(
            self._schedule.add_noise(clean, noise, times),
            times,
            **conditions(self._pipeline, [self._captions[number] for number in batch], self._side),
        ).sample
        targets = {
            "epsilon": noise,
            "v_prediction": self._schedule.get_velocity(clean, noise, times),
            "sample": clean,
        }
        return mse_loss(prediction.float(), targets[self._schedule.config.prediction_type])


def conditions(pipeline: Any, captions: list[str], side: int) -> dict[str, Any]:
    """The U-Net's arguments for these prompts."""
    device = pipeline.unet.device
    states, _, *pooled = pipeline.encode_prompt(
        prompt=captions,
        device=device,
        num_images_per_prompt=1,
        do_classifier_free_guidance=False,
    )
    if not pooled:
        return {"encoder_hidden_states": states}
    # SDXL is also told the image's size, its crop's corner and the wanted size.
    sizes = [side, side, 0, 0, side, side]
    added = {
        "text_embeds": pooled[0],
        "time_ids": torch.tensor([sizes] * len(captions), device=device),
    }
    return {"encoder_hidden_states": states, "added_cond_kwargs": added}
