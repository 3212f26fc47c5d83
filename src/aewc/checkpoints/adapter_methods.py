"""Adapters that are no plain LoRA. Each method is one entry: its tensors, and what they add.

The arithmetic is that of LyCORIS's forward passes, and of ComfyUI.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Parts = Mapping[str, np.ndarray]  # one module's tensors, by their names in `ENDINGS`


class Method(NamedTuple):
    """It applies to a module that has any of `parts`. `change` gets them and the old `target`."""

    parts: tuple[str, ...]
    target: str  # weight or bias
    change: Callable[[Parts, np.ndarray], np.ndarray]


def _scale(parts: Parts, rank: int) -> float:
    return (parts["alpha"].item() or rank) / rank if "alpha" in parts else 1


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1)


def _lora(parts: Parts, old: np.ndarray) -> np.ndarray:
    return _scale(parts, len(parts["down"])) * _product(parts["up"], parts["down"])


def _loha(parts: Parts, old: np.ndarray) -> np.ndarray:
    first, second = (_product(parts[f"hada_w{n}_a"], parts[f"hada_w{n}_b"]) for n in (1, 2))
    return _scale(parts, len(parts["hada_w1_b"])) * first * second


def _lokr(parts: Parts, old: np.ndarray) -> np.ndarray:
    """Alpha counts only if a factor is itself a product."""
    names = "lokr_w1", "lokr_w2"
    first, second = (
        parts[name] if name in parts else _product(parts[f"{name}_a"], parts[f"{name}_b"])
        for name in names
    )
    ranks = [len(parts[f"{name}_b"]) for name in names if name not in parts]
    if first.size * second.size != old.size:
        raise ValueError("its factors have the wrong sizes")
    product = np.kron(first, second.reshape(len(second), -1))
    return product * (_scale(parts, ranks[-1]) if ranks else 1)


def _ia3(parts: Parts, old: np.ndarray) -> np.ndarray:
    shape = (1, -1) if parts["on_input"].item() else (-1, 1)
    return old * parts["weight"].reshape(shape + (1,) * (old.ndim - 2))


def _whole(part: str, target: str) -> Method:
    return Method((part,), target, lambda parts, old: parts[part])


METHODS = {
    "LoRA": Method(("down", "up"), "weight", _lora),
    "LoHa": Method(("hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"), "weight", _loha),
    "LoKr": Method(
        tuple(f"lokr_w{n}{end}" for n in (1, 2) for end in ("", "_a", "_b")), "weight", _lokr
    ),
    "IA3": Method(("on_input", "weight"), "weight", _ia3),
    "difference": _whole("diff", "weight"),
    "bias difference": _whole("diff_b", "bias"),
    "norm difference": _whole("w_norm", "weight"),
    "norm bias difference": _whole("b_norm", "bias"),
}
DORA = "dora_scale"
PLAIN_PARTS = {"down", "up", "alpha"}
OTHER_PARTS = {DORA, *(part for method in METHODS.values() for part in method.parts)} - PLAIN_PARTS


def module_changes(
    parts: Parts, old: Callable[[str], np.ndarray], *, by_old_norm: bool = False
) -> dict[str, np.ndarray]:
    """What a module's tensors add to its weight and bias. Raises if they do not fit them.

    With `by_old_norm`, a DoRA with a scale for each row divides by the old weight's norm, as
    ComfyUI does.
    """
    changes: dict[str, np.ndarray] = {}
    for method in METHODS.values():
        if not parts.keys().isdisjoint(method.parts):
            if method.target in changes:
                raise ValueError("loaders choose among its methods in different ways")
            before = old(method.target)
            change = method.change(parts, before)
            if not _fits(change.shape, before.shape):
                raise ValueError("it has the wrong shape")
            changes[method.target] = change.reshape(before.shape)
    if DORA in parts:
        changes["weight"] = _rescaled(old("weight"), changes["weight"], parts[DORA], by_old_norm)
    return changes


def _fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    return shape[:1] == wanted[:1] and math.prod(shape) == math.prod(wanted)


def _rescaled(old: np.ndarray, change: np.ndarray, sizes: np.ndarray, by_old: bool) -> np.ndarray:
    """DoRA: each row or column gets the length that `sizes` gives. Its shape says which."""
    kept = 0 if len(sizes) == len(old) else 1
    merged, axes = old + change, tuple(axis for axis in range(old.ndim) if axis != kept)
    norms = np.sqrt(np.square(old if by_old and not kept else merged).sum(axes, keepdims=True))
    return merged * sizes.reshape(norms.shape) / (norms + np.finfo(np.float32).eps) - old
