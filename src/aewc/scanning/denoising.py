"""A U-Net's first prediction of the image: one denoising pass for each prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from diffusers import DDPMScheduler
from torch import Tensor

from aewc.checkpoints.tensor_files import TensorSpan
from aewc.detectors.config import CONFIG
from aewc.encoders.cpu_kernels import cpu_kernels
from aewc.encoders.readouts import Readout
from aewc.imaging.experts.denoising import conditions
from aewc.imaging.generator import fuse_lora
from aewc.imaging.pipelines import quiet_libraries, sharing_copy
from aewc.scanning.cross_attention import weight_of
from aewc.scanning.inventory.records import UnetCandidate


class Denoiser:
    """A pipeline with an encoder's states, which predicts images from one fixed noise."""

    def __init__(self, pipeline: Any, readout: Readout) -> None:
        self.pipeline, self.readout, unet = pipeline, readout, pipeline.unet
        self._known: dict[str, Tensor] = {}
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

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[texts, latents]: the clean latents that it expects."""
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        for start in range(0, len(new), CONFIG.denoising_batch):
            batch = new[start : start + CONFIG.denoising_batch]
            self._known |= zip(batch, self._predict(batch), strict=True)
        return torch.stack([self._known[text] for text in texts])

    @torch.no_grad()
    def _predict(self, texts: list[str]) -> Tensor:
        unet, time = self.pipeline.unet, int(CONFIG.noise_level * len(self._schedule))
        noise = self._noise.expand(len(texts), -1, -1, -1)
        given: dict[str, Any] = {}
        if unet.config.addition_embed_type:  # SDXL's pooled embedding and sizes
            with quiet_libraries():
                given = conditions(self.pipeline, texts, 8 * noise.shape[-1])
        given["encoder_hidden_states"] = self.readout.sequences(texts).to(noise)
        with cpu_kernels(unet.device, max(unet.config.block_out_channels)):
            guess = unet(noise, time, **given).sample
        step = self._schedule.step(guess, time, noise, torch.Generator())
        return step.pred_original_sample.flatten(1).cpu()


@torch.no_grad()
def with_unet(
    original: Any, candidate: UnetCandidate, base: Mapping[str, TensorSpan], strength: float
) -> Any:
    """A copy of the base's pipeline with the candidate's weights, and nothing else of the suspect.

    The two share each tensor that the candidate leaves as it is.
    """
    pipeline = sharing_copy(original)
    weights = dict(pipeline.unet.named_parameters())

    def put(name: str, values: np.ndarray) -> None:
        weight = pipeline.unet.get_parameter(name)
        weight.data = torch.tensor(values).view_as(weight).to(weight)

    for name, spans in candidate.weights.tensors.items() if candidate.weights else ():
        if name in weights and len(spans) == 1 and spans[0].size == weights[name].numel():
            put(name, spans[0].read())
    for adapter in candidate.adapters:
        if (file := adapter.lora.file).suits_diffusers:
            fuse_lora(pipeline, file.path, strength)
        else:
            arrays = {name: weight.numpy(force=True) for name, weight in weights.items()}
            for name, values in file.changed_in_unet(arrays, strength).items():
                put(name, values)
    for name in base:
        put(name, weight_of(candidate, base, name))
    return pipeline
