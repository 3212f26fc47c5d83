"""Adapter files, plain LoRAs and others: which of their modules change which weights."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from aewc.checkpoints.adapter_methods import DORA, PLAIN_PARTS
from aewc.checkpoints.folders import parse_json_object, read_json_object
from aewc.checkpoints.image_names import adapted_layer, is_key_or_value, reads_text
from aewc.checkpoints.inversions import MAX_VECTORS, UNUSED_KEY, learned_words
from aewc.checkpoints.labels import notice_in_file
from aewc.checkpoints.links import leads_outside, link_error
from aewc.checkpoints.lora_keys import (
    UNKNOWN_METHODS,
    encoder_of_slot,
    flat_name,
    key_style,
    kohya_name,
    parse_key,
)
from aewc.checkpoints.lora_scales import LoraLayer, Scales, scales_by_loader, unknown_options
from aewc.checkpoints.lora_updates import (
    EncoderLora,
    Factors,
    Module,
    differences,
    with_other_methods,
)
from aewc.checkpoints.naming import PROJECTION, is_token_table
from aewc.checkpoints.pickle_files import open_tensors
from aewc.checkpoints.pipelines import ENCODER_NAMES, ReadoutSpec
from aewc.checkpoints.stored import StoredEncoder
from aewc.checkpoints.tensor_files import SafetensorsFile, TensorFile, TensorSpan, write_tensors
from aewc.core.errors import InputError

MAX_WEIGHTS, MAX_WEIGHTS_IN_FACTOR = 2_000_000_000, 100_000_000
PEFT_CONFIG = "adapter_config.json"
LORA_NAMES = ("adapter_model.safetensors", "pytorch_lora_weights.safetensors")
_UP_BLOCK = re.compile(r"up_blocks\.\d+\.attentions\.(\d+)")


class LoraFile:
    """A LoRA's file, or the folder that holds it. Only its header is read here."""

    def __init__(self, source: str | Path | TensorFile) -> None:
        self.tensors = (
            source if isinstance(source, TensorFile) else open_tensors(_weights_file(source))
        )
        self.path = self.tensors.path
        sizes = [span.size for span in self.tensors.spans.values()]
        if sum(sizes) > MAX_WEIGHTS or max(sizes, default=0) > MAX_WEIGHTS_IN_FACTOR:
            raise InputError(
                f"{self.path} is too large for a LoRA: aewc takes {MAX_WEIGHTS:,} weights, and "
                f"{MAX_WEIGHTS_IN_FACTOR:,} in one tensor. Give a whole model with --model."
            )
        self._modules: dict[tuple[int | None, str], Module] = {}
        self._repeated: list[str] = []
        self._repeated_in_unet: list[str] = []
        self.words = learned_words(self.tensors.spans)
        for key, span in self.tensors.spans.items():
            if key in self.words or key == UNUSED_KEY:
                continue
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
        slots = (slot for slot, _ in (*self._modules, *self.words.values()))
        return {slot for slot in slots if slot is not None}

    @property
    def image_model_keys(self) -> list[str]:
        return [span.key for _, parts in self._image_model_modules() for span in parts.values()]

    def updates(self, stored: StoredEncoder, strength: float = 1.0) -> dict[str, Factors]:
        """An encoder's factors at the intended scales. Raises unless all can be applied."""
        return self.usable_part(stored).updates(strength)

    def usable_part(self, stored: StoredEncoder) -> EncoderLora:
        """As `for_encoder`, but it raises for a problem, and for a file that changes nothing."""
        is_blank = not (self.words or any(map(_changes_something, self._modules.values())))
        if is_blank and "repairs" not in notice_in_file(self.tensors):  # one may leave nothing
            raise InputError(
                f"{self.path} changes nothing: it has no LoRA factors, or they are all zero. "
                "Check that it is a trained LoRA."
            )
        part = self.for_encoder(stored)
        if part.problems:
            raise InputError(part.problems[0])
        return part

    def rewrite(
        self,
        path: Path,
        changes: Iterable[tuple[TensorSpan, np.ndarray]],
        notice: Mapping[str, Any],
        replaced: Sequence[tuple[EncoderLora, Mapping[str, Factors]]] = (),
    ) -> None:
        """A copy in which these tensors differ, and these parts are replaced by differences.

        A PEFT config is copied beside `path`.
        """
        file, metadata = open_tensors(self.path), {"aewc": json.dumps(notice)}
        if replaced:
            dropped = {key for part, _ in replaced for key in part.keys}
            spans = {key: span for key, span in file.spans.items() if key not in dropped}
            for part, updates in replaced:
                spans |= part.as_differences(updates)
            write_tensors(path, spans, file.metadata | metadata, changes)
        else:
            file.copy_to(path, changes, metadata)
        if self.peft_config and self.path.parent.resolve() != path.parent.resolve():
            if leads_outside(self.peft_config, self.path.parent):
                raise link_error(self.peft_config)
            shutil.copyfile(self.peft_config, path.with_name(PEFT_CONFIG))

    def for_encoder(self, stored: StoredEncoder) -> EncoderLora:
        """The file's part for this encoder, with whatever of it cannot be applied."""
        shapes, part = stored.shapes, _Part(list(self._repeated))
        unused = {flat_name(n.removesuffix(".weight")): n for n in shapes if n.endswith(".weight")}
        for (slot, module), parts in self._modules.items():
            if slot is None or encoder_of_slot(slot, stored.spec) not in (stored.name, None):
                continue
            name = unused.pop(flat_name(module), None)
            is_own = name and encoder_of_slot(slot, stored.spec)
            if not (name and is_own and part.add(name, shapes[name], slot, module, parts)):
                part.unusable.append(next(iter(parts.values())).key)
        words = self._words_for(stored, part.unusable)
        scales, problems = self._scales(part.plain)
        if part.unusable:
            problems.insert(0, self._explain(part.unusable))
        naming = partial(kohya_name, stored.spec)
        return replace(part.finished(self, scales, problems, stored.tensor, naming), words=words)

    def _words_for(self, stored: StoredEncoder, unusable: list[str]) -> dict[str, TensorSpan]:
        """Its words for this encoder. The keys of those that do not fit join `unusable`."""
        width = next(shape[1] for name, shape in stored.shapes.items() if is_token_table(name))
        words: dict[str, TensorSpan] = {}
        for key, (slot, word) in self.words.items():
            if (encoder := encoder_of_slot(slot, stored.spec)) not in (stored.name, None):
                continue
            span, name = self.tensors.spans[key], (word or self.path.stem).strip()
            fits = span.shape[-1:] == (width,) and len(span.shape) <= 2 and span.size
            if encoder and fits and name and name not in words:
                words[name] = span
            else:
                unusable.append(key)
        if sum(span.size for span in words.values()) > MAX_VECTORS * width:
            raise InputError(f"{self.path} has over {MAX_VECTORS:,} token vectors. Split it.")
        return words

    def for_unet(self, base: Mapping[str, TensorSpan]) -> EncoderLora:
        """The file's part for these keys and values. Other layers that read text are problems."""
        unused, per_level = _by_flat_name(base), _blocks_per_level(base)
        part, rest = _Part([key for key in self._repeated_in_unet if reads_text(key)]), {}
        for module, parts in self._image_model_modules():
            name = unused.pop(adapted_layer(module, per_level), None)
            if name and part.add(name, base[name].shape, None, module, parts):
                continue
            if reads_text(module):
                part.unusable.append(next(iter(parts.values())).key)
            elif {"down", "up"} <= parts.keys() and parts["down"].shape[:1] > (0,):
                rest[module] = None, module, parts  # its alpha can be applied to the others
        all_scales, problems = self._scales(part.plain | rest)
        scales: dict[str, Scales] = {}
        for loader, each in all_scales.items():
            if (own := {name: each[name] for name in part.plain}) not in scales.values():
                scales[loader] = own
        if part.unusable:
            problems.append(
                f"{self.path} has the key {part.unusable[0]}, which acts on the text "
                "and which aewc cannot apply."
            )
        return part.finished(
            self,
            scales,
            problems,
            lambda name: base[name].read(),
            lambda layer: "lora_unet_" + layer.replace(".", "_"),
        )

    def _image_model_modules(self) -> list[tuple[str, Module]]:
        return [(module, parts) for (slot, module), parts in self._modules.items() if slot is None]

    @property
    def suits_diffusers(self) -> bool:
        """Whether it is a plain LoRA in a .safetensors file."""
        is_plain = not any(map(_is_other_method, self._modules.values()))
        is_named = self.path.suffix == ".safetensors"
        return is_plain and is_named and isinstance(self.tensors, SafetensorsFile)

    def changed_in_unet(
        self, weights: Mapping[str, np.ndarray], strength: float
    ) -> dict[str, np.ndarray]:
        """Those weights of a whole U-Net that it changes, with its change added."""
        names, per_level = _by_flat_name(weights), _blocks_per_level(weights)
        changed: dict[str, np.ndarray] = {}
        for module, parts in self._image_model_modules():
            name = names.get(adapted_layer(module, per_level))
            if name is None or None in parts:
                raise InputError(f"aewc cannot apply {module} of {self.path} to the U-Net.")
            layer = name.removesuffix("weight")
            own = {
                kind: changed.get(layer + kind, weights[layer + kind])
                for kind in ("weight", "bias")
                if layer + kind in weights
            }
            for kind, change in differences(parts, own.__getitem__).items():
                changed[layer + kind] = own[kind] + strength * change
        return changed

    def _scales(
        self, modules: Mapping[str, tuple[int | None, str, Module]]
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
            if name != "use_dora" or not all(DORA in parts for _, _, parts in modules.values())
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
        for mark, method in UNKNOWN_METHODS.items():
            if any(mark in key for key in self.tensors.spans):
                return (
                    f"{self.path} uses the method {method}, which aewc cannot apply. "
                    "Merge it into the model with the tool that made it, or use a plain LoRA."
                )
        more = f" (and {len(unusable) - 1} more)" * (len(unusable) > 1)
        return (
            f"{self.path} has the key {unusable[0]}{more}, which is not the image model's and does "
            "not fit this text encoder as a LoRA factor. Use the model that it was trained for."
        )


class _Part:
    """The modules of a file that fit one model, as they are gathered."""

    def __init__(self, unusable: list[str]) -> None:
        self.unusable = unusable
        self.plain: dict[str, tuple[int | None, str, Module]] = {}  # those with factors that fit
        self._others: dict[str, Module] = {}
        self._keys: list[str] = []

    def add(
        self, name: str, shape: tuple[int, ...], slot: int | None, module: str, parts: Module
    ) -> bool:
        """Whether it can be applied to the weight `name`."""
        has_factors = None not in parts and len(shape) == 2 and _fits(parts, shape)
        if has_factors:
            self.plain[name] = slot, module, parts
        if _is_other_method(parts):
            self._others[name.removesuffix(".weight")] = parts
        self._keys += (span.key for span in parts.values())
        return has_factors or _is_other_method(parts)

    def finished(
        self,
        file: LoraFile,
        scales: dict[str, Scales],
        problems: list[str],
        old: Callable[[str], np.ndarray],
        naming: Callable[[str], str],
    ) -> EncoderLora:
        factors = {name: (parts["down"], parts["up"]) for name, (_, _, parts) in self.plain.items()}
        scales = with_other_methods(scales, self._others)
        return EncoderLora(file, factors, self._others, scales, problems, self._keys, old, naming)


def _by_flat_name(names: Iterable[str]) -> dict[str, str]:
    weights = (name for name in names if name.endswith(".weight"))
    return {name.removesuffix(".weight").replace(".", "_"): name for name in weights}


def _blocks_per_level(names: Iterable[str]) -> int:
    """A level of the U-Net has one block more on its way up than on its way down."""
    return 1 + max((int(m[1]) for name in names if (m := _UP_BLOCK.match(name))), default=2)


def _changes_something(parts: Module) -> bool:
    if None in parts:
        return any(mark in parts[None].key for mark in UNKNOWN_METHODS)
    if _is_other_method(parts):
        return True
    return {"down", "up"} <= parts.keys() and all(span.read().any() for span in parts.values())


def _is_other_method(parts: Module) -> bool:
    return None not in parts and not parts.keys() <= PLAIN_PARTS


def _fits(parts: Module, shape: tuple[int, ...]) -> bool:
    if not {"down", "up"} <= parts.keys() or len(parts["down"].shape) != 2:
        return False
    (rows, columns), rank = shape, parts["down"].shape[0]
    return rank > 0 and (parts["up"].shape, parts["down"].shape) == ((rows, rank), (rank, columns))


def _layer(name: str, module: str, parts: Module) -> LoraLayer:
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
    tensors = {}
    for name, (down, up) in updates.items():
        module = kohya_name(spec, name.removesuffix(".weight"))
        tensors[f"{module}.lora_down.weight"] = np.ascontiguousarray(down, np.float32)
        tensors[f"{module}.lora_up.weight"] = np.ascontiguousarray(up, np.float32)
        tensors[f"{module}.alpha"] = np.array(len(down), np.float32)
    save_file(tensors, path, {"format": "pt", "aewc": json.dumps(notice)})


def _weights_file(source: str | Path) -> Path:
    path = Path(source)
    if path.is_dir():
        path = next((path / name for name in LORA_NAMES if (path / name).is_file()), path)
    if not path.is_file():
        raise InputError(
            f"Cannot find a LoRA at {path}. Give its file, or a folder with "
            f"{' or '.join(LORA_NAMES)}."
        )
    return path
