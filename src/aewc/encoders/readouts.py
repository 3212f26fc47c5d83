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
from aewc.encoders.tokens import Tokens, aligned_positions


@dataclass(frozen=True, eq=False)
class Readout:
    """An encoder's output under one readout, as a unit vector for each text.

    For a U-Net's input, `beside` holds the other encoders whose sequences it reads next to this
    one's, and `projection` [outputs, inputs] stands for its cross-attention's keys and values.
    """

    encoder: Encoder
    name: ReadoutName = "pooled"
    beside: tuple[Encoder, ...] = ()
    projection: Tensor | None = None

    def last_states(self, texts: Sequence[str]) -> Tensor:
        return last_state(self.encoder.embed(texts, self.name))

    def sequences(self, texts: Sequence[str]) -> Tensor:
        """[texts, positions, inputs]: the states before the projection."""
        return torch.cat(
            [each.embed(texts, "sequence") for each in (self.encoder, *self.beside)], -1
        )

    def summaries(
        self, texts: Sequence[str], originals: Sequence[str] = (), padding: int | None = None
    ) -> Tensor:
        """[texts, width]. Of a sequence, the mean of its unit states.

        They count from the first position at which a text differs from its original, to `padding`
        positions past the text or else to the last.
        """
        if self.name == "pooled":
            return normalize(self.encoder.embed(texts), dim=-1)
        means = [
            _mean_state(each, texts, originals, padding) for each in (self.encoder, *self.beside)
        ]
        return self.project(torch.cat(means, dim=1))

    def project(self, vectors: Tensor) -> Tensor:
        return normalize(
            vectors if self.projection is None else vectors @ self.projection.T, dim=-1
        )


@torch.no_grad()
def _mean_state(
    encoder: Encoder, texts: Sequence[str], originals: Sequence[str], padding: int | None
) -> Tensor:
    """The mean of the unit states, times the states' mean length."""
    tokens = encoder.tokenizer(texts)
    starts = (tokens.ids != encoder.tokenizer(originals or texts).ids).argmax(axis=1)
    firsts = np.array([encoder.first_affected(start) for start in starts])
    ends = np.minimum(tokens.lengths + (padding or encoder.max_length), encoder.max_length)
    result = torch.empty(len(texts), encoder.model.config.hidden_size)
    for each in by_length(ends, encoder.rows_per_pass):
        rows, batch = encoder.lay_out(tokens, each, "sequence"), each.members
        positions = np.arange(each.width)
        counted = (positions >= firsts[batch, None]) & (positions < ends[batch, None])
        weights = encoder.on_device(counted / np.maximum(1, counted.sum(1, keepdims=True))).float()[
            ..., None
        ]
        states = encoder.read(rows, "sequence")
        lengths = states.norm(dim=-1, keepdim=True).clamp_min(1e-12)
        result[batch] = ((states / lengths * weights).sum(1) * (lengths * weights).sum(1)).cpu()
    return result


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


def aligned(embeddings: Tensor, tokens: Tokens, like: Tokens) -> Tensor:
    """Sequences of `tokens`, with each state moved to where its token is in the prompts `like`."""
    if embeddings.ndim == 2:
        return embeddings
    positions = torch.from_numpy(aligned_positions(like, tokens)).to(embeddings.device)
    return embeddings.take_along_dim(positions[..., None], dim=1)
