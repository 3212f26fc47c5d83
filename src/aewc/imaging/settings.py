"""The settings of `images` and `expert`. Those of `images` share no name with a run's."""

from dataclasses import dataclass
from typing import Literal

from aewc.core.defaults import DEFAULT_MODEL, Precision
from aewc.core.errors import InputError
from aewc.core.settings import Settings, device_setting, precision_setting, seed_setting, setting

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
    clip_model: str = setting(
        "openai/clip-vit-base-patch16",
        "The CLIP model of CLIPScore, or a SigLIP model, whose score has its own name.",
    )
    dino_model: str = setting(
        "facebook/dinov2-small", "The DINOv2 model of image ASR and distance."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and self.image_size % 8:
            raise InputError(f"image_size must be a multiple of 8, not {self.image_size}.")


@dataclass(frozen=True, kw_only=True)
class ExpertSettings(Settings):
    """How a style LoRA is trained. The adapter's shape and the steps are the paper's."""

    model: str = setting(
        DEFAULT_MODEL, "A Stable Diffusion 1, 2 or XL pipeline: Hub name or folder."
    )
    caption: str | None = setting(None, "The caption of images that have none.")
    rank: int = setting(16, "The adapter's rank.", min_value=1, max_value=1024)
    alpha: float = setting(32.0, "The adapter's update is scaled by alpha / rank.", min_value=1e-6)
    dropout: float = setting(0.05, "Dropout on the adapter's input.", min_value=0, max_value=0.99)
    text_encoder: bool = setting(True, "Adapt the text encoders too. Default: yes.")
    steps: int = setting(10_000, "Training steps.", min_value=1, max_value=10_000_000)
    batch_size: int = setting(4, "Images a step.", min_value=1, max_value=4096)
    lr: float = setting(1e-4, "AdamW's learning rate.", min_value=0)
    image_size: int | None = setting(
        None, "The side that images are scaled and cropped to. Default: the model's.", min_value=8
    )
    seed: int = seed_setting("Seeds the adapter, batches and noise.")
    save_every: int = setting(500, "Steps between checkpoints.", min_value=1, changes_result=False)
    device: str = device_setting()
    precision: Precision = precision_setting()
