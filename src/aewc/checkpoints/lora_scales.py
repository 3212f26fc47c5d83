"""What each loader multiplies a LoRA's factors by. They disagree on some files."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import regex

from aewc.core.errors import InputError

_PEFT_DEFAULT_ALPHA = 8
_PATTERN_SECONDS = 0.05
_MAX_PATTERNS, _MAX_PATTERN_LENGTH = 1000, 10_000
# peft's options that are applied here, and those that have no effect on loaded factors.
_KNOWN_OPTIONS = {
    *("lora_alpha", "alpha_pattern", "use_rslora", "target_modules", "exclude_modules"),
    *("r", "rank_pattern", "lora_dropout", "task_type", "inference_mode", "auto_mapping"),
    *("base_model_name_or_path", "revision", "peft_version", "megatron_core", "runtime_config"),
    *("qalora_group_size", "layers_pattern"),
}
_HARMLESS_VALUES: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian"],
}

Scales = dict[str, float]


class LoraLayer(NamedTuple):
    """One adapted layer, as its file describes it."""

    paths: tuple[str, ...]  # its name in the model: as the file has it, then as other models do
    rank: int
    alpha: float | None  # from a tensor of the file


def scales_by_loader(
    layers: Mapping[str, LoraLayer], options: Mapping[str, Any], *, only_peft: bool
) -> dict[str, Scales]:
    """Each distinct set of scales, by who applies it. The first is what the file's writer meant.

    `options` are peft's, from diffusers' metadata or a PEFT config. `only_peft` says that no
    other loader reads these keys.
    """
    found: dict[str, Scales] = {}
    for loader, scales in _all_scales(layers, options, only_peft):
        if scales not in found.values():
            found[loader + " (another version)" * (loader in found)] = scales
    return found


def unknown_options(options: Mapping[str, Any]) -> list[str]:
    """The options that are set, and make peft do something else than add the factors."""
    return [
        name
        for name, value in options.items()
        if name not in _KNOWN_OPTIONS
        and (value not in _HARMLESS_VALUES[name] if name in _HARMLESS_VALUES else _is_set(value))
    ]


def _is_set(value: object) -> bool:
    return not (value is None or value is False or value in ({}, []))


def _all_scales(
    layers: Mapping[str, LoraLayer], options: Mapping[str, Any], only_peft: bool
) -> Iterator[tuple[str, Scales]]:
    def scales(absent: float | None = None, zero: float | None = 0) -> Scales:
        """`absent` and `zero` take the place of such an alpha. None stands for the rank."""
        alphas = {n: absent if a is None else a or zero for n, (_, _, a) in layers.items()}
        return {n: 1 if a is None else a / layers[n].rank for n, a in alphas.items()}

    alphas = Counter(layer.alpha for layer in layers.values() if layer.alpha is not None)
    if alphas:
        yield "kohya, ComfyUI and A1111", scales()
    for form in (0, -1) if options else ():
        yield "peft", {n: _peft_scale(v, v.paths[form], options) for n, v in layers.items()}
    if not (options and only_peft):
        yield "ComfyUI and A1111", scales()
    if 0 in alphas:
        yield "kohya's scripts", scales(zero=None)
    for alpha, count in alphas.items():
        if count == max(alphas.values()):  # diffusers gives the commonest to layers with none
            yield "diffusers", scales(absent=alpha)


def _peft_scale(layer: LoraLayer, path: str, options: Mapping[str, Any]) -> float:
    targets, excluded = options.get("target_modules"), options.get("exclude_modules")
    if (targets and not _selects(targets, path)) or (excluded and _selects(excluded, path)):
        return 0
    try:
        patterns = dict(options.get("alpha_pattern") or {})
        if len(patterns) > _MAX_PATTERNS:
            raise InputError(f"it has over {_MAX_PATTERNS:,} alpha patterns")
        own = (alpha for key, alpha in patterns.items() if _matches(rf"(.*\.)?({key})$", path))
        alpha = float(next(own, patterns.get(path, options.get("lora_alpha", _PEFT_DEFAULT_ALPHA))))
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError("its alpha is no number") from error
    return alpha / (math.sqrt(layer.rank) if options.get("use_rslora") else layer.rank)


def _selects(modules: object, path: str) -> bool:
    if isinstance(modules, str):
        return modules.lower() == "all-linear" or _matches(rf"(?:{modules})\Z", path)
    if not isinstance(modules, list):
        raise InputError("its target modules are no list")
    return any(path == name or path.endswith(f".{name}") for name in modules)


def _matches(pattern: str, path: str) -> bool:
    """Matches an untrusted regex: with a time limit, and no memory-hungry counted repeats."""
    try:
        if len(pattern) > _MAX_PATTERN_LENGTH or regex.search(r"\{|\[:|\(\?[^:!=<]", pattern):
            raise regex.error("unsupported")
        return regex.match(pattern, path, timeout=_PATTERN_SECONDS) is not None
    except (regex.error, TimeoutError, RecursionError) as error:
        raise InputError(f"aewc cannot evaluate its pattern {pattern[:60]!r}") from error
