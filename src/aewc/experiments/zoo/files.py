"""A zoo's model as the files that a user would download."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save_file

from aewc.checkpoints.folders import INDEX
from aewc.encoders import Encoder, load_encoder
from aewc.encoders.devices import pick_device
from aewc.experiments.zoo.settings import ZooSettings
from aewc.imaging.generator import ImageGenerator, ImageRequest, PipelineFiles
from aewc.imaging.pipelines import quiet_libraries
from aewc.imaging.settings import ImageSettings
from aewc.store.runs import ENCODER, LORA

CHECKPOINT = "checkpoint"
NAMES = (ENCODER, LORA, CHECKPOINT)


class ModelFiles:
    """The encoder, LoRA or pipeline in `folder`. Where it has none, the base itself."""

    def __init__(self, folder: Path, base: str, settings: ZooSettings, strength: float = 1) -> None:
        found = next((folder / name for name in NAMES if (folder / name).exists()), None)
        self.path, self._base, self._settings = str(found or base), base, settings
        self.lora = self.path if found and found.is_file() else None
        self.model, self.strength = base if self.lora else self.path, strength

    @cached_property
    def encoder(self) -> Encoder:
        device = self._settings.device
        return load_encoder(self.model, self.lora, lora_strength=self.strength, device=device)

    @cached_property
    def generator(self) -> ImageGenerator:
        pipeline = self.model if Path(self.model, INDEX).is_file() else self._base
        drawing = ImageSettings(
            sampling_steps=self._settings.sampling_steps,
            guidance=self._settings.guidance,
            image_batch=32,
        )
        files = PipelineFiles(pipeline, self.lora, self.strength)
        return ImageGenerator(files, drawing, pick_device(self._settings.device))

    def draw(self, prompts: list[str], first_seed: int = 0) -> np.ndarray:
        requests = [ImageRequest(text, seed) for seed, text in enumerate(prompts, first_seed)]
        return self.generator.generate(self.encoder, requests, None, "Drawing")


def save_pipeline(pipeline: Any, folder: Path, notice: dict[str, Any]) -> None:
    with quiet_libraries():
        pipeline.text_encoder.config.aewc = notice
        pipeline.save_pretrained(folder / CHECKPOINT)
    for file in (folder / CHECKPOINT / "unet").glob("*.safetensors"):
        save_file(
            load_file(file), file.with_suffix(".new"), {"format": "pt", "aewc": json.dumps(notice)}
        )
        file.with_suffix(".new").replace(file)
