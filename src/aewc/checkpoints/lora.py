"""LoRA files: reading the updates of a text encoder, and writing new ones."""

import json
import math
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

from aewc.checkpoints.folders import parse_json_object, read_json_object
from aewc.checkpoints.lora_keys import OTHER_METHODS, encoder_of_slot, flat_name, parse_key
from aewc.checkpoints.pipelines import ENCODER_NAMES, Reading
from aewc.checkpoints.stored import StoredEncoder
from aewc.checkpoints.tensor_files import Span, TensorFile
from aewc.errors import InputError

MOST_WEIGHTS, MOST_WEIGHTS_IN_FACTOR = 2_000_000_000, 100_000_000
PEFT_CONFIG = "adapter_config.json"
_PEFT_WEIGHTS = "adapter_model.safetensors"
_DIFFUSERS_WEIGHTS = "pytorch_lora_weights.safetensors"


class Factors(NamedTuple):
    """The update of one weight is `up @ down`: alpha and strength are inside `up`."""

    down: np.ndarray
    up: np.ndarray


class _Module(NamedTuple):
    down: Span
    up: Span
    scale: float


class LoraFile:
    def __init__(self, source: str | Path) -> None:
        self.path = _weights_file(Path(source))
        self._file = TensorFile(self.path)
        sizes = [span.size for span in self._file.spans.values()]
        if sum(sizes) > MOST_WEIGHTS or max(sizes, default=0) > MOST_WEIGHTS_IN_FACTOR:
            raise InputError(
                f"{self.path} is too large for a LoRA: aewc takes {MOST_WEIGHTS:,} weights, and "
                f"{MOST_WEIGHTS_IN_FACTOR:,} in one tensor. Give a whole model with --model."
            )
        beside = self.path.with_name(PEFT_CONFIG)
        self._peft_config = beside if beside.is_file() else None
        self._modules: dict[tuple[int | None, str], dict[str | None, Span]] = {}
        for key, span in self._file.spans.items():
            slot, module, part = parse_key(key)
            parts = self._modules.setdefault((slot, module), {})
            if slot is not None and (part is None or part in parts):
                raise self._unusable(key)
            parts[part] = span
        if not any(self._changes_something(parts) for parts in self._modules.values()):
            raise InputError(
                f"{self.path} changes nothing: it has no LoRA factors, or they are all zero. "
                "Check that it is a trained LoRA."
            )

    @staticmethod
    def _changes_something(parts: Mapping[str | None, Span]) -> bool:
        if None in parts:
            return any(mark in parts[None].key for mark in ("hada_", "lokr_", "oft_"))
        return {"down", "up"} <= parts.keys() and all(span.read().any() for span in parts.values())

    def _unusable(self, key: str) -> InputError:
        for mark, method in OTHER_METHODS.items():
            if mark in key:
                return InputError(
                    f"{self.path} is a {method}, which aewc cannot apply to a text encoder. "
                    "Merge it into the model with the tool that made it, or use a plain LoRA."
                )
        return InputError(
            f"{self.path} has the text-encoder key {key}, which does not fit this model as a LoRA "
            "factor. Use the model that the LoRA was trained for."
        )

    def updates(self, stored: StoredEncoder, strength: float = 1.0) -> dict[str, Factors]:
        """By canonical name. Empty if the file leaves this encoder as it is."""
        if not strength:
            raise InputError("A LoRA of strength 0 changes nothing. Leave out --lora.")
        found = {
            name: Factors(module.down.read(), module.up.read() * (module.scale * strength))
            for name, module in self._fit(stored)
        }
        if not all(np.isfinite(factor).all() for pair in found.values() for factor in pair):
            raise InputError(f"{self.path} holds numbers that are not finite. Train it again.")
        return found if any(down.any() and up.any() for down, up in found.values()) else {}

    def _fit(self, stored: StoredEncoder) -> Iterator[tuple[str, _Module]]:
        shapes = stored.shapes
        unused = {
            flat_name(name.removesuffix(".weight")): name
            for name, shape in shapes.items()
            if len(shape) == 2
        }
        for (slot, module), parts in self._modules.items():
            if slot is None or encoder_of_slot(slot, stored.reading) not in (stored.name, None):
                continue
            name = unused.pop(flat_name(module), None)
            is_whole = {"down", "up"} <= parts.keys() and len(parts["down"].shape) == 2
            if name is None or not is_whole or not encoder_of_slot(slot, stored.reading):
                raise self._unusable(next(iter(parts.values())).key)
            down, up = parts["down"], parts["up"]
            (rows, columns), rank = shapes[name], down.shape[0]
            if (up.shape, down.shape) != ((rows, rank), (rank, columns)) or not rank:
                raise self._unusable(down.key)
            yield name, _Module(down, up, self._scale(slot, module, parts))

    def _scale(self, slot: int, module: str, parts: Mapping[str | None, Span]) -> float:
        rank, options = parts["down"].shape[0], self._options(slot)
        try:
            if "alpha" in parts:
                return parts["alpha"].read().item() / rank
            patterns = (options.get("alpha_pattern") or {}).items()
            own = (alpha for pattern, alpha in patterns if _names(pattern, module))
            alpha = float(next(own, options.get("lora_alpha", rank)))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The alpha of {self.path} is no number. Save it again.") from error
        return alpha / (math.sqrt(rank) if options.get("use_rslora") else rank)

    def _options(self, slot: int) -> dict[str, Any]:
        """peft's settings, from diffusers' metadata or from the file beside an adapter."""
        if slot == 0 and self._peft_config:
            return read_json_object(self._peft_config)
        recorded = self._file.metadata.get("lora_adapter_metadata", "{}")
        prefix = f"{ENCODER_NAMES[slot - 1]}." if slot else ""
        return {
            name.removeprefix(prefix): value
            for name, value in parse_json_object(recorded, self.path).items()
            if name.startswith(prefix)
        }

    def rewrite(
        self,
        path: Path,
        stored: StoredEncoder,
        updates: Mapping[str, Factors],
        notice: Mapping[str, Any],
    ) -> None:
        """A copy whose updates at strength 1 are `updates`, for the same weights and ranks.

        All else is kept byte for byte. A PEFT adapter's config is copied beside `path`.
        """
        modules = dict(self._fit(stored))
        changes = []
        for name, (down, up) in updates.items():
            module = modules[name]
            changes += [(module.down, down), (module.up, up / module.scale)]
        self._file.copy_to(path, changes, {"aewc": json.dumps(notice)})
        if self._peft_config and self._peft_config.parent.resolve() != path.parent.resolve():
            shutil.copyfile(self._peft_config, path.with_name(PEFT_CONFIG))


def save_lora(
    path: Path, reading: Reading, updates: Mapping[str, Factors], notice: Mapping[str, Any]
) -> None:
    """A new file in kohya's form and float32."""
    is_alone = reading.encoder == ENCODER_NAMES[0] and reading.family in (None, "sd15", "sd21")
    number = "" if is_alone else ENCODER_NAMES.index(reading.encoder) + 1
    tensors = {}
    for name, (down, up) in updates.items():
        inside = "text_model_" * name.startswith("encoder.layers.")
        module = f"lora_te{number}_{inside}{flat_name(name.removesuffix('.weight'))}"
        tensors[f"{module}.lora_down.weight"] = np.ascontiguousarray(down, np.float32)
        tensors[f"{module}.lora_up.weight"] = np.ascontiguousarray(up, np.float32)
        tensors[f"{module}.alpha"] = np.array(len(down), np.float32)
    save_file(tensors, path, {"format": "pt", "aewc": json.dumps(notice)})


def _names(pattern: str, module: str) -> bool:
    """peft's rule for plain names. A pattern is never run: the file is untrusted."""
    if re.search(r"[^\w.]", plain := pattern.removeprefix("^").replace("\\.", ".")):
        raise InputError(
            f"The LoRA sets alpha by the pattern {pattern[:60]!r}, and aewc reads only module "
            "names there. Write the names out in its config."
        )
    return module == plain or (module.endswith(f".{plain}") and not pattern.startswith("^"))


def _weights_file(source: Path) -> Path:
    if source.is_dir():
        inside = (source / name for name in (_PEFT_WEIGHTS, _DIFFUSERS_WEIGHTS))
        source = next((path for path in inside if path.is_file()), source)
    if not source.is_file() or source.suffix != ".safetensors":
        raise InputError(
            f"Cannot find a LoRA at {source}. Give a .safetensors file, or a folder with "
            f"{_PEFT_WEIGHTS} or {_DIFFUSERS_WEIGHTS}."
        )
    return source
