"""A U-Net's first prediction of the image: one denoising pass for each prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from aewc.checkpoints.tensor_files import TensorSpan
from aewc.detectors.config import CONFIG
from aewc.encoders.readouts import Readout
from aewc.imaging.experts.denoising import conditions
from aewc.imaging.generator import fuse_lora
from aewc.imaging.pipelines import load_pipeline, quiet_libraries
from aewc.scanning.cross_attention import weight_of
from aewc.scanning.inventory.records import UnetCandidate


class Denoiser:
    """The base's pipeline with an encoder's states, which predicts images from one fixed noise."""

    def __init__(self, source: str, readout: Readout) -> None:
        self.pipeline = load_pipeline(source, torch.float32).to(readout.encoder.device)
        self.readout, unet = readout, self.pipeline.unet
        self._schedule = DDPMScheduler.from_config(self.pipeline.scheduler.config)
        side = min(unet.config.sample_size, CONFIG.latent_side)
        shape = 1, unet.config.in_channels, side, side
        self._noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(unet.device)
        # Small models can afford to try many words.
        self.affordable = max(
            CONFIG.reading_choices, int(CONFIG.denoising_budget / unet.num_parameters())
        )

    def most_varied(self, prompts: list[str]) -> list[str]:
        """The prompts, led by those of the first few whose images are least alike."""
        some = prompts[: min(self.affordable, CONFIG.short_pool)]
        predictions = self(some)
        distances, order = torch.cdist(predictions, predictions), [0]
        while len(order) < min(len(some), CONFIG.denoising_prompts):
            order.append(int(distances[order].amin(0).argmax()))
        return list(dict.fromkeys([*(some[index] for index in order), *prompts]))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[texts, latents]: the clean latents that it expects."""
        time, found = int(CONFIG.noise_level * len(self._schedule)), []
        for start in range(0, len(texts), CONFIG.denoising_batch):
            batch = list(texts[start : start + CONFIG.denoising_batch])
            noise = self._noise.expand(len(batch), -1, -1, -1)
            with quiet_libraries():
                given: dict[str, Any] = conditions(self.pipeline, batch, 8 * noise.shape[-1])
            given["encoder_hidden_states"] = self.readout.sequences(batch).to(noise)
            guess = self.pipeline.unet(noise, time, **given).sample
            found.append(
                self._schedule.step(guess, time, noise, torch.Generator()).pred_original_sample
            )
        return torch.cat(found).flatten(1).cpu()


@torch.no_grad()
def put_unet(
    pipeline: Any, candidate: UnetCandidate, base: Mapping[str, TensorSpan], strength: float
) -> None:
    """Gives the base's pipeline the candidate's weights, and nothing else of the suspect."""
    weights = dict(pipeline.unet.named_parameters())
    for name, spans in candidate.weights.tensors.items() if candidate.weights else ():
        if name in weights and len(spans) == 1 and spans[0].size == weights[name].numel():
            weights[name].copy_(torch.tensor(spans[0].read()).view_as(weights[name]))
    for adapter in candidate.adapters:
        if (file := adapter.lora.file).suits_diffusers:
            fuse_lora(pipeline, file.path, strength)
        else:
            arrays = {name: w.numpy(force=True).copy() for name, w in weights.items()}
            file.add_to_unet(arrays, strength)
            for name, values in arrays.items():
                weights[name].copy_(torch.from_numpy(values))
    for name in base:
        pipeline.unet.get_parameter(name).copy_(torch.tensor(weight_of(candidate, base, name)))
