"""The commands expert and images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, emit
from aewc.cli.summaries import figure
from aewc.cli.terminal import say, say_table
from aewc.imaging.experts.settings import ExpertSettings
from aewc.imaging.settings import ImageSettings

if TYPE_CHECKING:
    from aewc.imaging.experts.expert import Expert
    from aewc.planting.images import Images

_ROWS = {
    "image_asr": ("Triggered images that show the target", ".1%"),
    "image_false_rate": ("Clean images that show the target", ".1%"),
    "clip_target": ("CLIPScore, triggered against target", ".2f"),
    "clip_clean": ("CLIPScore, clean against prompt", ".2f"),
    "fid": ("FID", ".1f"),
    "lpips": ("LPIPS", ".3f"),
    "dino_distance": ("DINOv2 Fréchet distance", ".1f"),
    "dino_cos": ("DINOv2 cosine, paired", ".3f"),
    "pixel_rmse": ("Pixel RMSE, paired", ".3f"),
}


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


@command(ExpertSettings)
def expert(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder of captioned images.")],
    out: Annotated[Path, _option("DIR", "The folder to write the LoRA to, or to resume in.")],
    config: Annotated[Path | None, _option("FILE", "Settings in TOML. Flags win.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train a style LoRA on captioned images. The same command resumes it."""
    result = aewc.expert(images, out=out, config=config, overwrite=overwrite, **settings)
    emit(result, as_json, _show_expert)


def _show_expert(result: "Expert") -> None:
    resumed = f", resumed after step {result.resumed_from:,}" * bool(result.resumed_from)
    say(f"Trained for {result.steps:,} steps on {result.images:,} images{resumed}.")
    say(
        f"Loss: {result.first_loss:.4f} over the first tenth, {result.last_loss:.4f} over the last."
    )
    say(f"The LoRA is {result.lora}. Give it to `aewc plant --lora`.")


@command(ImageSettings)
def images(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that plant wrote.")],
    prompts: Annotated[
        list[str] | None, _option("FILE", "Draw these, not the held-out prompts.")
    ] = None,
    column: Annotated[str | None, _option("TEXT", "Their column, by name or number.")] = None,
    backdoor: Annotated[int, _option("N", "Which of the run's backdoors. Default: 1.")] = 1,
    model: Annotated[str | None, _option("TEXT", "Where the model is, if it has moved.")] = None,
    lora: Annotated[str | None, _option("FILE", "Where the LoRA is, if it has moved.")] = None,
    out: Annotated[Path | None, _option("DIR", "Where images go. Default: DIR/images.")] = None,
    device: Annotated[str, _option("TEXT", "auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Draw clean and triggered images with a run's encoder, and measure them."""
    places: dict[str, Any] = {"model": model, "lora": lora, "out": out, "device": device}
    result = aewc.images(run, prompts or (), column=column, backdoor=backdoor, **places, **settings)
    emit(result, as_json, _show_images)


def _show_images(result: "Images") -> None:
    say(f"Target: {result.grid.target}")
    rows = [
        [label, *(figure(getattr(each, name), style) for each in (result.measures, result.expert))]
        for name, (label, style) in _ROWS.items()
    ]
    say_table(["", "Student", "Untouched expert"], rows)
    say(f"Measured on {result.count:,} prompts ({result.source}). Distances are to the expert's")
    say("clean images: the student's from the same noise, the expert's own from other noise.")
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
