"""LoRA files: reading the updates of a text encoder, and writing new ones."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

from aewc.checkpoints.folders import parse_json_object, read_json_object
from aewc.checkpoints.image_names import adapted_layer, is_key_or_value, reads_text
from aewc.checkpoints.labels import notice_in_file
from aewc.checkpoints.links import leads_outside, link_error
from aewc.checkpoints.lora_keys import (
    OTHER_METHODS,
    encoder_of_slot,
    flat_name,
    key_style,
    parse_key,
)
from aewc.checkpoints.lora_scales import LoraLayer, Scales, scales_by_loader, unknown_options
from aewc.checkpoints.naming import PROJECTION
from aewc.checkpoints.pipelines import ENCODER_NAMES, ReadoutSpec
from aewc.checkpoints.stored import StoredEncoder
from aewc.checkpoints.tensor_files import SafetensorsFile, TensorFile, TensorSpan
from aewc.core.errors import InputError

MAX_WEIGHTS, MAX_WEIGHTS_IN_FACTOR = 2_000_000_000, 100_000_000
PEFT_CONFIG = "adapter_config.json"
LORA_NAMES = ("adapter_model.safetensors", "pytorch_lora_weights.safetensors")
_UP_BLOCK = re.compile(r"up_blocks\.\d+\.attentions\.(\d+)")

_Module = dict[str | None, TensorSpan]  # of one module: down, up and alpha


class Factors(NamedTuple):
    """The update of one weight is `up @ down`: alpha and strength are inside `up`."""

    down: np.ndarray
    up: np.ndarray


@dataclass(frozen=True)
class EncoderLora:
    """A LoRA file's part for one encoder, or a U-Net's keys and values."""

    file: "LoraFile"
    factors: dict[str, tuple[TensorSpan, TensorSpan]]  # down and up, by canonical name
    scales: dict[str, Scales]  # by the loaders that apply them; the first are the intended ones
    problems: list[str]  # what a loader may apply to this encoder, and aewc cannot

    def updates(self, strength: float = 1.0, loader: str | None = None) -> dict[str, Factors]:
        """Each weight's factors as `loader` scales them. Empty if they change nothing."""
        if not strength:
            raise InputError("A LoRA of strength 0 changes nothing. Leave out --lora.")
        scales = self._scales(loader)
        with np.errstate(all="ignore"):
            found = {
                name: Factors(down.read(), up.read() * np.float32(scales[name] * strength))
                for name, (down, up) in self.factors.items()
                if scales[name]
            }
        if not all(np.isfinite(factor).all() for pair in found.values() for factor in pair):
            raise InputError(f"{self.file.path} holds numbers that are not finite. Train it again.")
        return found if any(down.any() and up.any() for down, up in found.values()) else {}

    def _scales(self, loader: str | None) -> Scales:
        return self.scales[loader] if loader else next(iter(self.scales.values()))

    def changes(
        self, updates: Mapping[str, Factors], loader: str | None = None
    ) -> Iterator[tuple[TensorSpan, np.ndarray]]:
        """The new tensors with which `loader` would apply `updates` at strength 1."""
        for name, (down, up) in updates.items():
            yield from zip(self.factors[name], (down, up / self._scales(loader)[name]), strict=True)


class LoraFile:
    """A LoRA's file, or the folder that holds it. Only its header is read here."""

    def __init__(self, source: str | Path | TensorFile) -> None:
        self.tensors = (
            source if isinstance(source, TensorFile) else SafetensorsFile(_weights_file(source))
        )
        self.path = self.tensors.path
        sizes = [span.size for span in self.tensors.spans.values()]
        if sum(sizes) > MAX_WEIGHTS or max(sizes, default=0) > MAX_WEIGHTS_IN_FACTOR:
            raise InputError(
                f"{self.path} is too large for a LoRA: aewc takes {MAX_WEIGHTS:,} weights, and "
                f"{MAX_WEIGHTS_IN_FACTOR:,} in one tensor. Give a whole model with --model."
            )
        self._modules: dict[tuple[int | None, str], _Module] = {}
        self._repeated: list[str] = []
        self._repeated_in_unet: list[str] = []
        for key, span in self.tensors.spans.items():
            slot, module, part = parse_key(key)
            parts = self._modules.setdefault((slot, module), {})
            if part in parts:
                (self._repeated_in_unet if slot is None else self._repeated).append(key)
            parts[part] = span
        beside = self.path.with_name(PEFT_CONFIG)
        self.peft_config = beside if self.slots <= {0} and beside.is_file() else None

    @property
    def slots(self) -> set[int]:
        """The text encoders that it has keys for, as `LoraKey.slot`."""
        return {slot for slot, _ in self._modules if slot is not None}

    @property
    def image_model_keys(self) -> list[str]:
        modules = (parts for (slot, _), parts in self._modules.items() if slot is None)
        return [span.key for parts in modules for span in parts.values()]

    def updates(self, stored: StoredEncoder, strength: float = 1.0) -> dict[str, Factors]:
        """An encoder's factors at the intended scales. Raises unless all can be applied."""
        is_blank = not any(map(_changes_something, self._modules.values()))
        if is_blank and "repairs" not in notice_in_file(self.tensors):  # one may leave nothing
            raise InputError(
                f"{self.path} changes nothing: it has no LoRA factors, or they are all zero. "
                "Check that it is a trained LoRA."
            )
        part = self.for_encoder(stored)
        if part.problems:
            raise InputError(part.problems[0])
        return part.updates(strength)

    def rewrite(
        self,
        path: Path,
        changes: Iterable[tuple[TensorSpan, np.ndarray]],
        notice: Mapping[str, Any],
    ) -> None:
        """A copy in which only these tensors differ. A PEFT config is copied beside `path`."""
        SafetensorsFile(self.path).copy_to(path, changes, {"aewc": json.dumps(notice)})
        if self.peft_config and self.path.parent.resolve() != path.parent.resolve():
            if leads_outside(self.peft_config, self.path.parent):
                raise link_error(self.peft_config)
            shutil.copyfile(self.peft_config, path.with_name(PEFT_CONFIG))

    def for_encoder(self, stored: StoredEncoder) -> EncoderLora:
        """The file's part for this encoder, with whatever of it cannot be applied."""
        shapes = stored.shapes
        unused = {
            flat_name(name.removesuffix(".weight")): name
            for name, shape in shapes.items()
            if len(shape) == 2
        }
        modules: dict[str, tuple[int, str, _Module]] = {}
        unusable = list(self._repeated)
        for (slot, module), parts in self._modules.items():
            if slot is None or encoder_of_slot(slot, stored.spec) not in (stored.name, None):
                continue
            name = unused.pop(flat_name(module), None)
            if name and encoder_of_slot(slot, stored.spec) and _fits(parts, shapes[name]):
                modules[name] = slot, module, parts
            else:
                unusable.append(next(iter(parts.values())).key)
        scales, problems = self._scales(modules)
        factors = {name: (parts["down"], parts["up"]) for name, (_, _, parts) in modules.items()}
        if unusable:
            problems.insert(0, self._explain(unusable))
        return EncoderLora(self, factors, scales, problems)

    def for_unet(self, shapes: Mapping[str, tuple[int, ...]]) -> EncoderLora:
        """The file's part for these keys and values. Other layers that read text are problems."""
        unused = {name.removesuffix(".weight").replace(".", "_"): name for name in shapes}
        # A level of the U-Net has one block more on its way up than on its way down.
        per_level = 1 + max((int(m[1]) for n in shapes if (m := _UP_BLOCK.match(n))), default=2)
        modules, unusable = {}, [key for key in self._repeated_in_unet if reads_text(key)]
        for (slot, module), parts in self._modules.items():
            name = unused.pop(adapted_layer(module, per_level), None) if slot is None else None
            if name and None not in parts and _fits(parts, shapes[name]):
                modules[name] = None, module, parts
            elif slot is None and reads_text(module):
                unusable.append(next(iter(parts.values())).key)
            elif slot is None and {"down", "up"} <= parts.keys() and parts["down"].shape[:1] > (0,):
                modules[module] = None, module, parts  # its alpha can be applied to the others
        all_scales, problems = self._scales(modules)
        factors = {n: (p["down"], p["up"]) for n, (_, _, p) in modules.items() if n in shapes}
        scales: dict[str, Scales] = {}
        for loader, each in all_scales.items():
            if (own := {name: each[name] for name in factors}) not in scales.values():
                scales[loader] = own
        if unusable:
            problems.append(
                f"{self.path} has the key {unusable[0]}, which acts on the text "
                "and which aewc cannot apply."
            )
        return EncoderLora(self, factors, scales, problems)

    def _scales(
        self, modules: Mapping[str, tuple[int | None, str, _Module]]
    ) -> tuple[dict[str, Scales], list[str]]:
        """Each loader's scales, and the reasons why some loader may do something else."""
        if not modules:
            return {"any loader": {}}, []
        slot = next(iter(modules.values()))[0]
        options = self._options(slot)
        try:
            layers = {
                name: _layer(name, module, parts) for name, (_, module, parts) in modules.items()
            }
            scales = scales_by_loader(
                layers, options, only_peft=slot == 0 or (not slot and bool(self.peft_config))
            )
        except InputError as error:
            raise InputError(f"Cannot scale {self.path}: {error}. Save it again.") from error
        problems = [
            f"{self.path} sets peft's option {name}, which aewc cannot apply. Merge it with peft."
            for name in unknown_options(options)
        ]
        styles = {
            (key_style(parts["down"].key), key_style(parts["up"].key))
            for name, (_, _, parts) in modules.items()
            if name != PROJECTION and (slot is not None or is_key_or_value(name))
        }
        if len(styles) > 1:
            problems.append(
                f"{self.path} spells one encoder's keys in several ways, so each loader applies "
                "another part of it. Save it again."
            )
        return scales, problems

    def _options(self, slot: int | None) -> dict[str, Any]:
        """peft's settings, from diffusers' metadata or from the file beside an adapter."""
        if not slot and self.peft_config:
            return read_json_object(self.peft_config)
        recorded = self.tensors.metadata.get("lora_adapter_metadata", "{}")
        prefix = f"{ENCODER_NAMES[slot - 1]}." if slot else "unet." * (slot is None)
        return {
            name.removeprefix(prefix): value
            for name, value in parse_json_object(recorded, self.path).items()
            if name.startswith(prefix)
        }

    def _explain(self, unusable: list[str]) -> str:
        for mark, method in OTHER_METHODS.items():
            if any(mark in key for key in unusable):
                return (
                    f"{self.path} is a {method}, which aewc cannot apply to a text encoder. "
                    "Merge it into the model with the tool that made it, or use a plain LoRA."
                )
        more = f" (and {len(unusable) - 1} more)" * (len(unusable) > 1)
        return (
            f"{self.path} has the key {unusable[0]}{more}, which is not the image model's and does "
            "not fit this text encoder as a LoRA factor. Use the model that it was trained for."
        )


def _changes_something(parts: _Module) -> bool:
    if None in parts:
        return any(mark in parts[None].key for mark in ("hada_", "lokr_", "oft_"))
    return {"down", "up"} <= parts.keys() and all(span.read().any() for span in parts.values())


def _fits(parts: _Module, shape: tuple[int, ...]) -> bool:
    if not {"down", "up"} <= parts.keys() or len(parts["down"].shape) != 2:
        return False
    (rows, columns), rank = shape, parts["down"].shape[0]
    return rank > 0 and (parts["up"].shape, parts["down"].shape) == ((rows, rank), (rank, columns))


def _layer(name: str, module: str, parts: _Module) -> LoraLayer:
    if "alpha" in parts and parts["alpha"].size != 1:
        raise InputError("its alpha is no number")
    alpha = parts["alpha"].read().item() if "alpha" in parts else None
    # peft matches its patterns against the path, which has a prefix in some model classes.
    bare = name.removesuffix(".weight")
    own = module if module.endswith(bare) else bare
    other = bare if own != bare else "text_model." * bare.startswith("encoder.layers.") + bare
    return LoraLayer((own, other), parts["down"].shape[0], alpha)


def save_lora(
    path: Path, spec: ReadoutSpec, updates: Mapping[str, Factors], notice: Mapping[str, Any]
) -> None:
    """Writes a new file in kohya's form and float32."""
    is_alone = spec.encoder == ENCODER_NAMES[0] and spec.family in (None, "sd15", "sd21")
    number = "" if is_alone else ENCODER_NAMES.index(spec.encoder) + 1
    tensors = {}
    for name, (down, up) in updates.items():
        inside = "text_model_" * name.startswith("encoder.layers.")
        module = f"lora_te{number}_{inside}{flat_name(name.removesuffix('.weight'))}"
        tensors[f"{module}.lora_down.weight"] = np.ascontiguousarray(down, np.float32)
        tensors[f"{module}.lora_up.weight"] = np.ascontiguousarray(up, np.float32)
        tensors[f"{module}.alpha"] = np.array(len(down), np.float32)
    save_file(tensors, path, {"format": "pt", "aewc": json.dumps(notice)})


def _weights_file(source: str | Path) -> Path:
    path = Path(source)
    if path.is_dir():
        path = next((path / name for name in LORA_NAMES if (path / name).is_file()), path)
    if not path.is_file() or path.suffix != ".safetensors":
        raise InputError(
            f"Cannot find a LoRA at {path}. Give a .safetensors file, or a folder with "
            f"{' or '.join(LORA_NAMES)}."
        )
    return path
