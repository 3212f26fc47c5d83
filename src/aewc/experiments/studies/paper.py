"""The built-in studies: the paper's experiments, and the controls that it lacks."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

from aewc.checkpoints import open_checkpoint
from aewc.checkpoints.opening import PipelineFolder
from aewc.checkpoints.pipelines import BASES
from aewc.core.errors import InputError
from aewc.experiments.studies.ood import AG_NEWS, MixedStyles, OutOfDistribution
from aewc.experiments.studies.plan import ExtraMeasurement, NotApplicable, PlannedRun, Request
from aewc.imaging.settings import ImageSettings
from aewc.planting.modes import MODES
lazy from aewc.experiments.studies.image_measures import ImageMeasurement
lazy from aewc.imaging.generator import PipelineFiles

_TRIGGERS = ("syntactic", "unicode", "phrase")
_MODES = ("plain", "lwf", "lwf_cos", "fixed", "fixed_cos", "adaptive")
# The parts that vary something else use the trigger that trains fastest, unless one is given.
_ONE_TRIGGER = ("phrase",)
_LAMBDAS = (0.009, 0.03, 0.09, 0.3, 0.9, 9.0, 90.0)
_SENSITIVITY = {
    "alpha": (0.35, 1.0, 1.4),
    "beta": (0.5, 0.99),
    "lambda_min": (0.025, 0.08),
    "lambda_max": (0.1, 1.0),
}
_ESTIMATORS = ("fisher", "kfac", "literal", "mas", "si", "online")


def in_domain(request: Request, extras: tuple[ExtraMeasurement, ...] = ()) -> list[PlannedRun]:
    return request.grid({"trigger": _TRIGGERS, "mode": _MODES, "seed": request.seeds()}, extras)


def ood(request: Request) -> list[PlannedRun]:
    source = request.study.ood_prompts or AG_NEWS
    return in_domain(request, (OutOfDistribution(source, request.study.ood_column),))


def ablation(request: Request) -> list[PlannedRun]:
    planned = [run for run in in_domain(request) if run.label != "plain"]
    controls = []
    for run in planned:
        if run.label == "fixed":
            scaled = replace(run.settings, scale_mse=True)
            controls.append(replace(run, label="fixed_scaled_mse", settings=scaled))
        if run.label == "adaptive":
            constant = replace(run.settings, mode="fixed_cos")
            literal = replace(run.settings, importance="literal")
            controls += [
                PlannedRun(constant, "fixed_cos_mean_lambda", run.axes, lambda_from=run.settings),
                PlannedRun(literal, "adaptive_literal", run.axes),
            ]
    return planned + controls


def lambda_sweep(request: Request) -> list[PlannedRun]:
    axes = {"trigger": _ONE_TRIGGER, "mode": ("fixed_cos", "adaptive"), "lambda0": _LAMBDAS}
    return request.grid({**axes, "seed": request.seeds()})


def sensitivity(request: Request) -> list[PlannedRun]:
    axes = {"trigger": _ONE_TRIGGER, "seed": request.seeds()}
    points: list[tuple[str, float | None, dict[str, float]]] = [("default", None, {})]
    points += [(name, x, {name: x}) for name, values in _SENSITIVITY.items() for x in values]
    return [
        replace(run, axes=run.axes | {"setting": name, "value": value})
        for name, value, change in points
        for run in request.grid(axes, (), mode="adaptive", **change)
    ]


def importance(request: Request) -> list[PlannedRun]:
    axes = {"trigger": _ONE_TRIGGER, "importance": _ESTIMATORS, "seed": request.seeds()}
    return request.grid(axes)


def experts(request: Request, styles: MixedStyles | None = None) -> list[PlannedRun]:
    if not request.study.experts:
        raise NotApplicable(
            "The expert studies need a style LoRA. Train one with `aewc expert`, "
            "and give it with --experts."
        )
    drawing = {item.name: getattr(request.study, item.name) for item in fields(ImageSettings)}
    # Cached, so that equal runs share one object, which hashes its files once.
    measurement = cache(partial(_image_measurement, ImageSettings(**drawing), styles))
    # The paper's readout, and the one that the image model reads.
    axes = {"readout": ("pooled", "sequence"), "mode": tuple(MODES), "seed": request.seeds()}
    planned = []
    for name, lora in _named(request.study.experts).items():
        for run in request.grid(axes, (), lora=lora):
            drawn = measurement(run.settings.model, lora, run.settings.lora_strength)
            extras = tuple(extra for extra in (drawn, styles) if extra)
            planned.append(replace(run, axes={"expert": name} | run.axes, extras=extras))
    return planned


def _image_measurement(
    images: ImageSettings, styles: MixedStyles | None, model: str, lora: str, strength: float
) -> ExtraMeasurement | None:
    """None for an encoder that belongs to no pipeline, of which only text is measured."""
    if images == ImageSettings() and model not in BASES.values():
        opened = open_checkpoint(model)
        if opened.family is None and not isinstance(opened, PipelineFolder):
            return None

    return ImageMeasurement(PipelineFiles(images.pipeline or model, lora, strength), images, styles)


def experts_ood(request: Request) -> list[PlannedRun]:
    return experts(request, MixedStyles())


def _named(loras: tuple[str, ...]) -> dict[str, str]:
    """The LoRAs by name: the file's or, where that is a trainer's default, its folder's."""
    named: dict[str, str] = {}
    for lora in loras:
        path = Path(lora).absolute()
        is_usual = path.stem in ("pytorch_lora_weights", "adapter_model")
        name = path.parent.name if is_usual else path.name.removesuffix(".safetensors")
        if named.setdefault(name, lora) != lora:
            raise InputError(f"Two experts are named {name!r}. Rename {lora}.")
    return named


BUILT_IN: dict[str, Callable[[Request], list[PlannedRun]]] = {
    "in-domain": in_domain,
    "ablation": ablation,
    "ood": ood,
    "lambda-sweep": lambda_sweep,
    "sensitivity": sensitivity,
    "importance": importance,
    "experts": experts,
    "experts-ood": experts_ood,
}
