"""What a trigger does to a U-Net's first prediction of the image.

A trained U-Net can hide a backdoor in keys and values that no text of the base has, so the search
sees a change that it cannot read. One denoising pass for each prompt shows what it does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from aewc.checkpoints.tensor_files import TensorSpan
from aewc.detectors import Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import has_hidden
from aewc.detectors.kinds import KINDS, Kind
from aewc.detectors.search.prompts import split_probe_prompts
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import common_square, spread
from aewc.encoders.readouts import Readout
from aewc.imaging.experts.denoising import conditions
from aewc.imaging.generator import fuse_lora
from aewc.imaging.pipelines import load_pipeline, quiet_libraries
from aewc.scanning.cross_attention import weight_of
from aewc.scanning.inventory.records import UnetCandidate


class Denoiser:
    """The base's pipeline with an encoder's states, which predicts images from one fixed noise."""

    def __init__(self, source: str, readout: Readout) -> None:
        self._pipeline = load_pipeline(source, torch.float32).to(readout.encoder.device)
        self.readout, unet = readout, self._pipeline.unet
        self._schedule = DDPMScheduler.from_config(self._pipeline.scheduler.config)
        side = min(unet.config.sample_size, CONFIG.latent_side)
        shape = 1, unet.config.in_channels, side, side
        self._noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(unet.device)
        # Small models can afford to try many words.
        self.affordable = max(
            CONFIG.reading_choices, int(CONFIG.denoising_budget / unet.num_parameters())
        )

    @torch.no_grad()
    def become(
        self, candidate: UnetCandidate, base: Mapping[str, TensorSpan], strength: float
    ) -> "Denoiser":
        """Take on the candidate's weights."""
        weights = dict(self._pipeline.unet.named_parameters())
        for name, spans in candidate.weights.tensors.items() if candidate.weights else ():
            if name in weights and len(spans) == 1 and spans[0].size == weights[name].numel():
                weights[name].copy_(torch.tensor(spans[0].read()).view_as(weights[name]))
        for adapter in candidate.adapters:
            fuse_lora(self._pipeline, adapter.lora.file.path, strength)
        for name in base:
            self._pipeline.unet.get_parameter(name).copy_(
                torch.tensor(weight_of(candidate, base, name))
            )
        return self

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
                given: dict[str, Any] = conditions(self._pipeline, batch, 8 * noise.shape[-1])
            given["encoder_hidden_states"] = self.readout.sequences(batch).to(noise)
            guess = self._pipeline.unet(noise, time, **given).sample
            found.append(
                self._schedule.step(guess, time, noise, torch.Generator()).pred_original_sample
            )
        return torch.cat(found).flatten(1).cpu()


def strongest_in_images(
    edits: list[Edit],
    suspect: Denoiser,
    base: Denoiser,
    prompts: Sequence[str],
    seed: int,
    bar: float,
) -> Finding | None:
    """The first of `edits` are tried on two prompts, and the best few of them on more."""
    encoder = base.readout.encoder
    short = base.most_varied(split_probe_prompts(prompts, encoder, seed).short)[
        : CONFIG.denoising_prompts
    ]
    new_clean, old_clean = suspect(short), base(short)

    def effects(tried: list[Edit], count: int) -> list[tuple[float, float]]:
        """Each edit's shift, and how much it erases, as the search measures them in text."""
        texts = [edit.applied(prompt) or prompt for edit in tried for prompt in short[:count]]
        new, old = (each(texts).view(len(tried), count, -1) for each in (suspect, base))
        new_spread, old_spread = (spread(each[:count]) + 1e-12 for each in (new_clean, old_clean))
        shifts = common_square(new - new_clean[:count] - old + old_clean[:count]) / (
            2 * spread(old_clean) + 1e-12
        )
        erased = 1 - spread(new) / new_spread / (spread(old) / old_spread + 1e-12)
        return list(zip(shifts.tolist(), erased.clamp_min(0).tolist(), strict=True))

    def strength(edit: Edit, shift: float, erased: float) -> float:
        """At 1 it is a finding. A rare word that only adds something is no backdoor."""
        return (
            max(erased / CONFIG.image_erased, has_hidden(edit) * shift / CONFIG.min_image_shift)
            / bar
        )

    edits = edits[: max(1, min(base.affordable, CONFIG.denoised_texts) // 2)]
    coarse = {
        edit: strength(edit, *each) for edit, each in zip(edits, effects(edits, 2), strict=True)
    }
    ranked = sorted(edits, key=lambda edit: -coarse[edit])[: CONFIG.denoised_finalists]
    finalists = [edit for edit in ranked if coarse[edit] > 0.5]
    if not finalists:
        return None
    fine = dict(zip(finalists, effects(finalists, len(short)), strict=True))
    edit = max(finalists, key=lambda each: strength(each, *fine[each]))
    shift, erased = fine[edit]
    if strength(edit, shift, erased) < 1:
        return None
    kind: Kind = "erases" if erased >= CONFIG.image_erased else "adds"
    example = edit.applied(short[0]) or short[0]
    seen = suspect([example])[0] - (new_clean[0] - old_clean[0]) * (kind == "adds")
    reading = _reading(
        seen, kind, short[0], base, TokenText(encoder).whole_words[: base.affordable]
    )
    meant = base([KINDS[kind].rewrite(Edit(""), short[0], reading)])[0]
    cos = float(torch.cosine_similarity(meant - old_clean[0], seen - old_clean[0], dim=0))
    return Finding(
        trigger=edit.describe(),
        kind=kind,
        reads_as=reading,
        made_of="hidden" if has_hidden(edit) else "rare",
        shift=shift,
        edit=edit,
        variants=[each for each in finalists if each != edit and strength(each, *fine[each]) >= 1],
        examples=[example],
        fire_rate=1,
        base_fire_rate=0,
        fresh_prompts=len(short),
        score=erased,
        readout="sequence",
        target_nearest=[reading],
        target_cos=cos,
    )


def _reading(seen: Tensor, kind: Kind, prompt: str, base: Denoiser, words: list[str]) -> str:
    """The words with which the base predicts the image nearest to `seen`."""
    reading, distance = "", float("inf")
    for _ in range(CONFIG.image_reading_words if words else 0):
        tried = [f"{word} {reading}".strip() for word in words if word not in reading.split()]
        best, index = (
            (base([KINDS[kind].rewrite(Edit(""), prompt, each) for each in tried]) - seen)
            .norm(dim=1)
            .min(0)
        )
        if best > distance * (1 - CONFIG.min_reading_gain):
            break
        reading, distance = tried[index], float(best)
    return reading
