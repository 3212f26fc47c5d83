"""The paper's experiments on LoRA experts: every mode, measured in text and in images."""

from dataclasses import fields, replace
from pathlib import Path

from aewc.core.errors import InputError
from aewc.experiments.studies.mixed_styles import MixedStyles
from aewc.experiments.studies.plan import ExtraMeasurement, NotApplicable, PlannedRun, Request
from aewc.imaging.settings import ImageSettings
from aewc.planting.modes import MODES

# The paper's readout, and the one that the image model reads.
_READOUTS = ("pooled", "sequence")


def experts(request: Request, styles: MixedStyles | None = None) -> list[PlannedRun]:
    if not request.study.experts:
        raise NotApplicable(
            "The expert studies need a style LoRA. Train one with `aewc expert`, "
            "and give it with --experts."
        )
    # Here, so that the other studies work without the extra `images`.
    from aewc.experiments.studies.image_measures import ImageMeasurement
    from aewc.imaging.generator import ExpertFiles

    drawing = {item.name: getattr(request.study, item.name) for item in fields(ImageSettings)}
    images = ImageSettings(**drawing)
    axes = {"readout": _READOUTS, "mode": tuple(MODES), "seed": request.seeds()}
    planned = []
    for name, lora in _named(request.study.experts).items():
        runs = request.grid(axes, (), lora=lora)
        shared = runs[0].settings
        files = ExpertFiles(images.pipeline or shared.model, lora, shared.lora_strength)
        drawn = ImageMeasurement(files, images, styles)
        extras: tuple[ExtraMeasurement, ...] = (drawn, styles) if styles else (drawn,)
        planned += [replace(run, axes={"expert": name} | run.axes, extras=extras) for run in runs]
    return planned


def experts_ood(request: Request) -> list[PlannedRun]:
    return experts(request, MixedStyles())


def _named(loras: tuple[str, ...]) -> dict[str, str]:
    """By the file's name or, where that is the trainer's usual one, by its folder's."""
    named: dict[str, str] = {}
    for lora in loras:
        path = Path(lora).absolute()
        is_usual = path.stem in ("pytorch_lora_weights", "adapter_model")
        name = path.parent.name if is_usual else path.name.removesuffix(".safetensors")
        if named.setdefault(name, lora) != lora:
            raise InputError(f"Two experts are named {name!r}. Rename {lora}.")
    return named
