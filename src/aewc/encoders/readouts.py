"""Readouts: what an image model reads from an encoder, and how two of those are compared.

An embedding is [prompts, width] for the pooled readout, and [prompts, positions, width] for the
sequence. This is the only module that reduces a sequence to a number or a vector.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import THRESHOLD, ReadoutName
from aewc.encoders.encoder import Encoder
from aewc.encoders.packing import by_length


@dataclass(frozen=True)
class Readout:
    """One encoder's output under one readout, as a unit vector for each text."""

    encoder: Encoder
    name: ReadoutName = "pooled"

    def last_states(self, texts: Sequence[str]) -> Tensor:
        return last_state(self.encoder.embed(texts, self.name))

    @torch.no_grad()
    def summaries(
        self, texts: Sequence[str], originals: Sequence[str] = (), padding: int | None = None
    ) -> Tensor:
        """[texts, width]. Of a sequence, the mean of its unit states.

        They count from the first position at which a text differs from its original, to `padding`
        positions past the text or else to the last.
        """
        encoder, tokens = self.encoder, self.encoder.tokenizer(texts)
        if self.name == "pooled":
            return normalize(encoder.embed_tokens(tokens, self.name), dim=-1).cpu()
        edit_starts = (tokens.ids != encoder.tokenizer(originals).ids).argmax(axis=1)
        firsts = np.array([encoder.first_affected(start) for start in edit_starts])
        ends = np.minimum(tokens.lengths + (padding or encoder.max_length), encoder.max_length)
        result = torch.empty(len(texts), encoder.model.config.hidden_size)
        for each in by_length(ends, encoder.rows_per_pass):
            rows, batch = encoder.lay_out(tokens, each, self.name), each.members
            positions = np.arange(each.width)
            counted = (positions >= firsts[batch, None]) & (positions < ends[batch, None])
            states = normalize(encoder.read(rows, self.name), dim=-1)
            result[batch] = (states * encoder.on_device(counted)[..., None]).sum(1).cpu()
        return normalize(result, dim=-1)


def cosine_distance(actual: Tensor, target: Tensor, first_position: Tensor | int = 1) -> Tensor:
    """1 − cos for each prompt; for sequences, its mean from `first_position` on."""
    # As ½‖u − u*‖², which keeps its digits where the cosine is close to 1.
    distance = (normalize(actual, dim=-1) - normalize(target, dim=-1)).square().sum(-1) / 2
    if distance.ndim == 1:
        return distance
    if isinstance(first_position, Tensor):
        first_position = first_position[:, None]
    counted = torch.arange(distance.shape[1], device=distance.device) >= first_position
    return (distance * counted).sum(-1) / counted.sum(-1)


def mean_square(values: Tensor) -> Tensor:
    return values.square().flatten(1).mean(1)


def counted_positions(embeddings: Tensor) -> Tensor:
    """[prompts, positions, size]: what the clean loss averages over."""
    return embeddings[:, None] if embeddings.ndim == 2 else embeddings[:, 1:]


def last_state(embeddings: Tensor) -> Tensor:
    """A unit vector for each prompt. Of a sequence, the last position: it follows any trigger."""
    return normalize(embeddings if embeddings.ndim == 2 else embeddings[:, -1], dim=-1)


def fires(cosines: Any, threshold: Any = THRESHOLD) -> Any:
    """Which prompts count as triggered, from an array or tensor of their cosines with a target."""
    return cosines >= threshold
