"""Image settings. Their names differ from a run's, since a study takes both."""

from dataclasses import dataclass
from typing import Literal

from aewc.core.errors import InputError
from aewc.core.settings import Settings, setting

_PIPELINE_DEFAULT = " Default: the pipeline's."


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    """How images are drawn and measured."""

    pipeline: str | None = setting(
        None, "The diffusers pipeline to draw with: Hub name or folder. Default: the run's model."
    )
    image_count: int = setting(
        100, "Most prompts to draw images for.", min_value=2, max_value=100_000
    )
    sampling_steps: int | None = setting(
        None, "Denoising steps." + _PIPELINE_DEFAULT, min_value=1, max_value=1000
    )
    guidance: float | None = setting(None, "The guidance scale." + _PIPELINE_DEFAULT, min_value=0)
    image_size: int | None = setting(
        None, "The images' side in pixels." + _PIPELINE_DEFAULT, min_value=8, max_value=4096
    )
    image_seed: int = setting(0, "Seeds the noise.", min_value=0, max_value=2**31 - 1)
    image_batch: int = setting(8, "Images drawn at once.", min_value=1, changes_result=False)
    image_precision: Literal["auto", "float32", "float16", "bfloat16"] = setting(
        "auto", "The pipeline's arithmetic; auto takes 16 bits on a GPU."
    )
    clip_model: str = setting("openai/clip-vit-base-patch16", "The CLIP model of CLIPScore.")
    dino_model: str = setting(
        "facebook/dinov2-small", "The DINOv2 model of image ASR and distance."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and self.image_size % 8:
            raise InputError(f"image_size must be a multiple of 8, not {self.image_size}.")
