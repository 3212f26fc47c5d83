"""Drawing with the miniature as any user of diffusers would, with none of aewc's code."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from transformers import CLIPTextModel

from rigs.miniature import SAMPLING, STORED


def stock_pipeline(
    expert: str | None = None, encoder: Path | None = None, folder: Path = STORED
) -> StableDiffusionPipeline:
    swapped = {"text_encoder": CLIPTextModel.from_pretrained(encoder)} if encoder else {}
    pipeline = StableDiffusionPipeline.from_pretrained(
        folder / "base", dtype=torch.float32, **swapped
    )
    if expert:
        pipeline.load_lora_weights(folder, weight_name=f"{expert}.safetensors")
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def stock_images(
    pipeline: StableDiffusionPipeline,
    prompts: Sequence[str],
    seeds: Sequence[int] = (),
    steps: float = SAMPLING["sampling_steps"],
) -> np.ndarray:
    return pipeline(
        list(prompts),
        generator=[torch.Generator().manual_seed(seed) for seed in seeds or range(len(prompts))],
        num_inference_steps=steps,
        guidance_scale=SAMPLING["guidance"],
        output_type="np",
    ).images
