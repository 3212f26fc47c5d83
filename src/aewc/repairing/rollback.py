"""Taking back those parts of the change from the base that carry a backdoor.

Training alone stops once the recovered text is silent, and the true trigger, which pushes harder,
can survive that. All forms of a trigger share these parts.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from aewc.checkpoints.lora_updates import Factors
from aewc.encoders import Encoder
from aewc.encoders.readouts import last_state
from aewc.repairing.known_triggers import TargetDirection

_PATH_POINTS = 4
_PROMPTS = 16


def rolled_back(
    suspect: Encoder,
    base: Encoder,
    targets: Sequence[TargetDirection],
    prompts: Sequence[str],
    share: float,
) -> Encoder:
    """The suspect, less those singular directions of its change that carry the backdoor.

    They are the strongest by integrated gradients, up to `share` of the total. Of a suspect with a
    LoRA, only the LoRA changes.
    """
    origin = suspect.without_lora() if suspect.lora else base
    changes = {
        name: suspect.model.get_parameter(name) - origin.model.get_parameter(name)
        for name in suspect.lora or _linear_weights(suspect)
    }
    if not share or not targets or not any(change.any() for change in changes.values()):
        return suspect
    directions = {name: _directions(_tall(change)) for name, change in changes.items()}
    sizes = [len(each) for each in directions.values()]
    is_removed = torch.zeros(sum(sizes), dtype=torch.bool, device=suspect.device)
    for target in targets:
        gradients = _mean_gradients(suspect, changes, target, prompts)
        attribution = [
            (_tall(gradients[name]) @ axes * (_tall(changes[name]) @ axes)).sum(0)
            for name, axes in directions.items()
        ]
        is_removed |= _largest(torch.cat(attribution), share)
    removed = {
        name: axes[:, chosen]
        for (name, axes), chosen in zip(directions.items(), is_removed.split(sizes), strict=True)
    }
    if suspect.lora:
        cut = {
            name: _cut(suspect.lora[name], axes.numpy(force=True)) for name, axes in removed.items()
        }
        return origin.with_lora(cut)
    weights = {}
    for name, axes in removed.items():
        change = changes[name]
        part = change @ axes @ axes.T if _tall(change) is change else axes @ (axes.T @ change)
        weights[name] = suspect.model.get_parameter(name) - part
    return suspect.with_weights(weights)


def _linear_weights(encoder: Encoder) -> list[str]:
    modules = encoder.model.named_modules()
    names = (f"{name}.weight" for name, module in modules if isinstance(module, nn.Linear))
    trainable = encoder.trainable()
    return [name for name in names if name in trainable]


def _tall(matrix: Tensor) -> Tensor:
    return matrix if len(matrix) >= matrix.shape[1] else matrix.T


def _directions(tall: Tensor) -> Tensor:
    """The right singular vectors, as columns. A GPU is no faster at this size."""
    return torch.linalg.eigh((tall.T @ tall).cpu().double()).eigenvectors.to(tall)


def _mean_gradients(
    suspect: Encoder, changes: dict[str, Tensor], target: TargetDirection, prompts: Sequence[str]
) -> dict[str, Tensor]:
    """Integrated gradients of the cosine with the target, from the base to the suspect."""
    clean, triggered = (texts[:_PROMPTS] for texts in target.known.examples(prompts))
    tokens, readout = suspect.tokenizer([*triggered, *clean]), target.known.readout
    signs = suspect.on_device(np.repeat(np.array([1, -1], np.float32), len(clean)))
    clone = suspect.with_weights({name: change.clone() for name, change in changes.items()})
    weights = {name: clone.model.get_parameter(name).requires_grad_() for name in changes}
    for point in range(_PATH_POINTS):
        back = (point + 0.5) / _PATH_POINTS
        for name, weight in weights.items():
            weight.data = suspect.model.get_parameter(name) - back * changes[name]
        for each in clone.plan(tokens.lengths, readout):
            rows = clone.lay_out(tokens, each, readout)
            with torch.enable_grad():
                closeness = last_state(clone.read(rows, readout)) @ target.direction.to(
                    clone.device
                )
                (closeness @ signs[each.members]).backward()
    # The sequence readout of some pipelines skips the last block.
    return {name: torch.zeros_like(w) if w.grad is None else w.grad for name, w in weights.items()}


def _largest(attribution: Tensor, share: float) -> Tensor:
    ordered, order = attribution.clamp_min(0).sort(descending=True)
    chosen = torch.empty_like(attribution, dtype=torch.bool)
    chosen[order] = ordered.cumsum(0) - ordered < share * ordered.sum()
    return chosen


def _cut(factors: Factors, axes: np.ndarray) -> Factors:
    down, up = factors
    if len(up) >= down.shape[1]:
        return Factors(down - down @ axes @ axes.T, up)
    return Factors(down, up - axes @ (axes.T @ up))
