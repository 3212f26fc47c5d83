"""What the image measures yield, as plain data. docs/images.md defines each."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ImageMeasures:
    """One encoder's image metrics. One is None if its network was not loaded."""

    image_asr: float | None = None
    image_false_rate: float | None = None
    clip_clean: float | None = None
    clip_target: float | None = None
    siglip_clean: float | None = None
    siglip_target: float | None = None
    fid: float | None = None
    lpips: float | None = None
    dino_distance: float | None = None
    dino_cos: float | None = None
    pixel_rmse: float | None = None


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A PNG of tiles with no gaps: a row for each of `rows`, a column for each prompt."""

    file: str
    tile: tuple[int, int]
    rows: tuple[str, ...]
    prompts: list[dict[str, str]]
    target: str


@dataclass(frozen=True, kw_only=True)
class ImageResult:
    """The image metrics after planting (`measures`) and before (`expert`)."""

    count: int
    source: str
    blacked_out: int  # all-black images, which is what a safety checker leaves
    sampling: dict[str, Any]
    dino_size: int | None
    measures: ImageMeasures
    # The original encoder, from other noise: each distance's floor.
    expert: ImageMeasures
    missing: dict[str, str]
    grid: Grid
