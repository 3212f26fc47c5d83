"""The settings of `aewc expert`."""

from dataclasses import dataclass

from aewc.core.defaults import DEFAULT_MODEL, Precision
from aewc.core.settings import Settings, setting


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
    seed: int = setting(
        0, "Seeds the adapter, batches and noise.", min_value=0, max_value=2**32 - 1
    )
    save_every: int = setting(500, "Steps between checkpoints.", min_value=1, changes_result=False)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", changes_result=False)
    precision: Precision = setting(
        "auto", "Arithmetic of training; auto takes bfloat16 where the device has it."
    )
