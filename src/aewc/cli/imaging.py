"""The commands expert and images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Config, Json, Overwrite, RunFolder, SavedRunFlags, command, option
from aewc.cli.output import emit, format_number, say, say_table
from aewc.core.settings import setting
from aewc.imaging.settings import ExpertSettings, ImageSettings
lazy from aewc.imaging.experts.expert import Expert
lazy from aewc.planting.images import Images

_ROWS = {
    "image_asr": ("Triggered images that show the target", ".1%"),
    "image_false_rate": ("Clean images that show the target", ".1%"),
    "clip_target": ("CLIPScore, triggered against target", ".2f"),
    "clip_clean": ("CLIPScore, clean against prompt", ".2f"),
    "siglip_target": ("SigLIP score, triggered against target", ".2f"),
    "siglip_clean": ("SigLIP score, clean against prompt", ".2f"),
    "fid": ("FID", ".1f"),
    "lpips": ("LPIPS", ".3f"),
    "dino_distance": ("DINOv2 Fréchet distance", ".1f"),
    "dino_cos": ("DINOv2 cosine, paired", ".3f"),
    "pixel_rmse": ("Pixel RMSE, paired", ".3f"),
}


@command(ExpertSettings)
def expert(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder of captioned images.")],
    out: Annotated[Path, option("DIR", "The folder to write the LoRA to, or to resume in.")],
    config: Config = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train a style LoRA on captioned images. The same command resumes it."""
    result = aewc.expert(images, out=out, config=config, overwrite=overwrite, **settings)
    emit(result, as_json, _show_expert)


def _show_expert(result: Expert) -> None:
    resumed = f", resumed after step {result.resumed_from:,}" * bool(result.resumed_from)
    say(f"Trained for {result.steps:,} steps on {result.images:,} images{resumed}.")
    say(
        f"Loss: {result.first_loss:.4f} over the first tenth, {result.last_loss:.4f} over the last."
    )
    say(f"The LoRA is {result.lora}. Give it to `aewc plant --lora`.")


@dataclass(frozen=True, kw_only=True)
class _ImageFlags(ImageSettings, SavedRunFlags):
    backdoor: int = setting(1, "Which of the run's backdoors.")


@command(_ImageFlags)
def images(
    run: RunFolder,
    out: Annotated[Path | None, option("DIR", "Where images go. Default: DIR/images.")] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Draw clean and triggered images with a run's encoder, and measure them."""
    emit(aewc.images(run, out=out, **settings), as_json, _show_images)


def _show_images(result: Images) -> None:
    say(f"Target: {result.grid.target}")
    rows = [
        [
            label,
            *(
                format_number(getattr(each, name), style)
                for each in (result.measures, result.expert)
            ),
        ]
        for name, (label, style) in _ROWS.items()
        if getattr(result.measures, name) is not None or name in result.missing
    ]
    say_table(["", "After planting", "Before planting"], rows)
    say(f"Measured on {result.count:,} prompts ({result.source}). Distances are to clean images")
    say(
        "drawn before planting: from the same noise in the first column, other noise in the second."
    )
    say("Fréchet distances grow as the count shrinks; compare them only at equal counts.")
    if result.blacked_out:
        say(
            f"{result.blacked_out:,} images are black, as a safety checker leaves them. They count."
        )
    for reason in dict.fromkeys(result.missing.values()):
        names = [name for name, why in result.missing.items() if why == reason]
        say(f"Missing {', '.join(names)}: {reason}")
    say(f"The grid is {Path(result.folder) / result.grid.file}.")
    say(f"{Path(result.folder) / result.record} lists every image.")
