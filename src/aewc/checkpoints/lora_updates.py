"""What an adapter file adds to the weights of one encoder, or to a U-Net's keys and values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from aewc.checkpoints.adapter_methods import DORA, module_changes
from aewc.checkpoints.inversions import tokens_of
from aewc.checkpoints.lora_scales import Scales
from aewc.checkpoints.tensor_files import TensorSpan
from aewc.core.errors import InputError
lazy from aewc.checkpoints.lora import LoraFile

Module = dict[str | None, TensorSpan]  # one module's tensors, by `LoraKey.part`
# These end the name of a loader that takes a file with other methods than LoRA in another way.
BY_OLD_NORM, PLAIN_ONLY = " (DoRA as in ComfyUI)", " (plain LoRA only)"


class Factors(NamedTuple):
    """The update of one weight is `up @ down`: alpha and strength are inside `up`."""

    down: np.ndarray
    up: np.ndarray

    @classmethod
    def of_difference(cls, change: np.ndarray) -> Self:
        """Any change, with the identity as one factor. A vector counts as one row."""
        matrix = np.atleast_2d(change).astype(np.float32, copy=False)
        identity = np.eye(min(matrix.shape), dtype=np.float32)
        return cls(matrix, identity) if len(matrix) == len(identity) else cls(identity, matrix)


@dataclass(frozen=True)
class EncoderLora:
    """An adapter file's part for one encoder, or for a U-Net's keys and values."""

    file: "LoraFile"  # noqa: UP037  (its module imports this one)
    factors: dict[str, tuple[TensorSpan, TensorSpan]]  # down and up, by canonical name
    others: dict[str, Module]  # those that are no plain LoRA, by their layer's canonical name
    scales: dict[str, Scales]  # by the loaders that apply them; the first are the intended ones
    problems: list[str]  # what a loader may apply to this encoder, and aewc cannot
    keys: list[str]  # of all its modules' tensors
    old: Callable[[str], np.ndarray]  # reads a weight that it adapts
    kohya_name: Callable[[str], str]  # of a layer
    words: dict[str, TensorSpan] = field(default_factory=dict)  # each with its token vectors

    def token_rows(self) -> dict[str, np.ndarray]:
        """The tokens that its words add, with their vectors. No strength applies to them."""
        rows = {
            token: row
            for word, span in self.words.items()
            for token, row in zip(tokens_of(word, span), np.atleast_2d(span.read()), strict=True)
        }
        if not all(np.isfinite(row).all() for row in rows.values()):
            raise InputError(f"{self.file.path} holds numbers that are not finite. Train it again.")
        return rows

    def word_changes(
        self, rows: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[TensorSpan, np.ndarray]]:
        """Its words' tensors, with these vectors for their tokens."""
        for word, span in self.words.items():
            yield (
                span,
                np.stack([rows[token] for token in tokens_of(word, span)]).reshape(span.shape),
            )

    def updates(self, strength: float = 1.0, loader: str | None = None) -> dict[str, Factors]:
        """Each weight's factors as `loader` scales them. Empty if they change nothing."""
        if not strength:
            raise InputError("A LoRA of strength 0 changes nothing. Leave out --lora.")
        loader = loader or next(iter(self.scales))
        scales = self.scales[loader]
        with np.errstate(all="ignore"):
            found = {
                name: Factors(down.read(), up.read() * np.float32(scales[name] * strength))
                for name, (down, up) in self.factors.items()
                if scales[name]
            }
            for layer, module in () if loader.endswith(PLAIN_ONLY) else self.others.items():
                changes = differences(
                    module,
                    partial(_of_layer, self.old, layer),
                    scales.get(f"{layer}.weight"),
                    by_old_norm=loader.endswith(BY_OLD_NORM),
                )
                for kind, change in changes.items():
                    found[f"{layer}.{kind}"] = Factors.of_difference(strength * change)
        if not all(np.isfinite(factor).all() for pair in found.values() for factor in pair):
            raise InputError(f"{self.file.path} holds numbers that are not finite. Train it again.")
        return found if any(down.any() and up.any() for down, up in found.values()) else {}

    def changes(
        self, updates: Mapping[str, Factors], loader: str | None = None
    ) -> Iterator[tuple[TensorSpan, np.ndarray]]:
        """The new tensors with which `loader` would apply `updates` at strength 1. Plain only."""
        scales = self.scales[loader or next(iter(self.scales))]
        for name, (down, up) in updates.items():
            yield from zip(self.factors[name], (down, up / scales[name]), strict=True)

    def as_differences(self, updates: Mapping[str, Factors]) -> dict[str, TensorSpan]:
        """`updates` as LyCORIS's full differences, which can hold any change."""
        tensors = {}
        for name, (down, up) in updates.items():
            layer, _, kind = name.rpartition(".")
            is_norm = self.old(f"{layer}.weight").ndim == 1
            endings = ("w_norm", "b_norm") if is_norm else ("diff", "diff_b")
            key = f"{self.kohya_name(layer)}.{endings[kind == 'bias']}"
            tensors[key] = TensorSpan.of_array(key, (up @ down).reshape(self.old(name).shape))
        return tensors


def _of_layer(old: Callable[[str], np.ndarray], layer: str, kind: str) -> np.ndarray:
    return old(f"{layer}.{kind}")


def differences(
    module: Module,
    old: Callable[[str], np.ndarray],
    scale: float | None = None,
    *,
    by_old_norm: bool = False,
) -> dict[str, np.ndarray]:
    """What a module adds to its weight and bias. `scale` is that of its plain factors, if known."""
    first = next(iter(module.values()))
    try:
        parts = {part: span.read() for part, span in module.items() if part}
        if scale is not None:
            parts["up"], parts["alpha"] = (
                parts["up"] * np.float32(scale),
                np.array(len(parts["down"])),
            )
        return module_changes(parts, old, by_old_norm=by_old_norm)
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, ZeroDivisionError) as error:
        raise InputError(
            f"{first.path} has the key {first.key}, whose module lacks a tensor or does not fit "
            "its layer. Use the model that it was trained for."
        ) from error


def with_other_methods(
    scales: dict[str, Scales], others: Mapping[str, Module]
) -> dict[str, Scales]:
    """The loaders, once for each way to take those modules. Some apply only plain factors."""
    by_rows = any(DORA in each and each[DORA].shape[:1] != (1,) for each in others.values())
    has_factors = bool(others) and any(scales.values())
    ways = ["", *[BY_OLD_NORM] * by_rows, *[PLAIN_ONLY] * has_factors]
    return {loader + way: each for way in ways for loader, each in scales.items()}
