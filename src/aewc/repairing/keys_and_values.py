"""Changes in closed form to a U-Net's cross-attention keys and values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch

from aewc.checkpoints.lora_updates import Factors
from aewc.checkpoints.tensor_files import TensorSpan
from aewc.detectors import Edit
from aewc.encoders.readouts import Readout, aligned, position_weights
from aewc.scanning.inventory.records import UnetCandidate

BaseMatrices = Mapping[str, TensorSpan]
# How much more a triggered state counts than a clean one.
_TRIGGER_WEIGHT, _RIDGE = 4.0, 1e-3
# What an edit shrinks to under this share is lost, and dividing by it would only add noise.
_MIN_SCALE = 3e-3


class StateFilter(NamedTuple):
    """A matrix that keeps clean states, and maps triggered ones to their clean matches."""

    mix: np.ndarray
    root: np.ndarray  # of the states' second moment, to weigh errors by


def state_filter(readout: Readout, edits: Sequence[Edit], prompts: list[str]) -> StateFilter:
    texts = [edit.applied(prompt) or prompt for prompt, edit in zip(prompts, cycle(edits))]
    clean, triggered = readout.sequences(prompts), readout.sequences(texts)
    matches = aligned(clean, readout.encoder.tokenizer(prompts), readout.encoder.tokenizer(texts))
    own, shared = (
        position_weights(e.square().sum(-1)).sqrt()[..., None] for e in (clean, triggered)
    )
    weighted = clean * own, triggered * shared, matches * shared
    clean, triggered, matches = (each.flatten(0, 1).double() for each in weighted)
    held = clean.T @ clean
    held += _RIDGE * held.diagonal().mean() * torch.eye(len(held))
    wanted = held + _TRIGGER_WEIGHT * matches.T @ triggered
    seen = held + _TRIGGER_WEIGHT * triggered.T @ triggered
    mix, root = torch.linalg.solve(seen, wanted, left=False), torch.linalg.cholesky(seen)
    return StateFilter(mix.float().numpy(), root.float().numpy())


def wholly_filtered(
    candidate: UnetCandidate, base: BaseMatrices, states: StateFilter
) -> UnetCandidate:
    """Its whole matrices, times the filter. A LoRA comes as near to that as its rank allows."""
    mix, filtered = states.mix, change_filtered(candidate, base, states.mix)
    if candidate.weights:
        return replace(filtered, weights=_with_weights(candidate, lambda _, w: w @ mix).weights)
    *others, last = filtered.adapters
    updates = {}
    for name, (down, up) in last.updates.items():
        wanted = up @ down + (old := base[name].read()) @ mix - old
        basis = np.linalg.svd(wanted @ states.root, full_matrices=False)[0][:, : len(down)]
        basis = np.pad(basis, ((0, 0), (0, len(down) - basis.shape[1])))
        updates[name] = Factors(basis.T @ wanted, basis)
    return replace(filtered, adapters=(*others, replace(last, updates=updates)))


def change_filtered(candidate: UnetCandidate, base: BaseMatrices, mix: np.ndarray) -> UnetCandidate:
    """Its change from the base, times `mix`. A LoRA keeps its rank."""
    adapters = tuple(
        replace(
            each, updates={n: Factors(down @ mix, up) for n, (down, up) in each.updates.items()}
        )
        for each in candidate.adapters
    )
    changed = _with_weights(
        candidate, lambda name, own: (old := base[name].read()) + (own - old) @ mix
    )
    return replace(changed, adapters=adapters)


def without_edit(candidate: UnetCandidate, base: BaseMatrices, edit: np.ndarray) -> UnetCandidate:
    """Its matrices, divided by the edit I + `edit`, which acted on a fine-tune beneath it too."""
    inverse = np.linalg.pinv(np.eye(len(edit)) + edit, rcond=_MIN_SCALE)

    def undone(name: str, own: np.ndarray) -> np.ndarray:
        old = base[name].read()
        rest = own - old - old @ edit
        is_rounding = np.linalg.norm(rest) < 0.02 * np.linalg.norm(own - old)
        return old if is_rounding else old + rest @ inverse

    return _with_weights(candidate, undone)


def _with_weights(
    candidate: UnetCandidate, change: Callable[[str, np.ndarray], np.ndarray]
) -> UnetCandidate:
    if not (weights := candidate.weights):
        return candidate
    spans = {
        name: TensorSpan.of_array(name, change(name, span.read()))
        for name, span in weights.keys_and_values.items()
    }
    return replace(candidate, weights=replace(weights, keys_and_values=spans))
