"""Readouts: what an image model reads from an encoder, and how two of those are compared.

An embedding is [prompts, width] for the pooled readout, and [prompts, positions, width] for the
sequence. This is the only module that reduces a sequence to a number or a vector.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import THRESHOLD, ReadoutName
from aewc.encoders.encoder import Encoder
from aewc.encoders.tokens import Tokens, aligned_positions

# A state counts as at most this many times the median length of its prompt's states.
_MAX_RELATIVE_LENGTH = 4


@dataclass(frozen=True, eq=False)
class Readout:
    """An encoder's output under one readout, as a unit vector for each text.

    For a U-Net's input, `beside` holds the other encoders whose sequences it reads next to this
    one's, and `projection` [outputs, inputs] stands for its cross-attention's keys and values.
    `known` keeps summaries, for an encoder whose weights no longer change. Both readouts of one
    encoder can share it, since a pass for one often yields the other.
    """

    encoder: Encoder
    name: ReadoutName = "pooled"
    beside: tuple[Encoder, ...] = ()
    projection: Tensor | None = None
    known: dict[Hashable, Tensor] | None = None

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        return self.encoder, *self.beside

    def last_states(self, texts: Sequence[str]) -> Tensor:
        return last_state(self.encoder.embed(texts, self.name))

    def sequences(self, texts: Sequence[str]) -> Tensor:
        """[texts, positions, inputs]: the states before the projection."""
        return torch.cat([each.embed(texts, "sequence") for each in self.encoders], -1)

    def first_states(self, texts: Sequence[str], count: int) -> Tensor:
        """The first `count` positions of `sequences`, with no work on the rest."""
        return torch.cat([_first_states(each, texts, count) for each in self.encoders], -1)

    def summaries(
        self, texts: Sequence[str], originals: Sequence[str] = (), padding: int | None = None
    ) -> Tensor:
        """[texts, width]. Of a sequence, the mean of its unit states.

        They count from the first position at which a text differs from its original, to `padding`
        positions past the text or else to the last.
        """
        known = {} if self.known is None else self.known
        vectors = [
            _summaries(each, self.name, texts, originals, padding, known) for each in self.encoders
        ]
        return self.project(torch.cat(vectors, dim=1))

    def project(self, vectors: Tensor) -> Tensor:
        return normalize(
            vectors if self.projection is None else vectors @ self.projection.T, dim=-1
        )


@torch.no_grad()
def _first_states(encoder: Encoder, texts: Sequence[str], count: int) -> Tensor:
    result = torch.empty(len(texts), count, encoder.model.config.hidden_size)
    for each in encoder.read_both(encoder.tokenizer(texts), np.full(len(texts), count)):
        result[each.members] = each.states[:, :count].cpu()
    return result


@torch.no_grad()
def _summaries(
    encoder: Encoder,
    name: ReadoutName,
    texts: Sequence[str],
    originals: Sequence[str],
    padding: int | None,
    known: dict[Hashable, Tensor],
) -> Tensor:
    """One vector for each text. What `known` lacks is computed, and added to it."""
    tokens = encoder.tokenizer(texts)
    distinct = {text: number for number, text in enumerate(dict.fromkeys(originals))}
    rows = np.fromiter(map(distinct.get, originals), np.int64)  # many edits share a few prompts
    unedited = encoder.tokenizer(list(distinct))[rows] if originals else tokens
    starts = (tokens.ids != unedited.ids).argmax(axis=1)
    firsts = np.array([encoder.first_affected(start) for start in starts], dtype=int)
    ends = np.minimum(tokens.lengths + (padding or encoder.max_length), encoder.max_length)
    ids = [(encoder, row[:n].tobytes()) for row, n in zip(tokens.ids, tokens.lengths, strict=True)]
    keys: dict[ReadoutName, Sequence[Hashable]] = {
        "pooled": ids,
        "sequence": list(zip(ids, firsts.tolist(), ends.tolist(), strict=True)),
    }
    unknown = {key: number for number, key in enumerate(keys[name]) if key not in known}
    new = np.fromiter(unknown.values(), np.int64)
    new_tokens = tokens[new]

    def keep(readout: ReadoutName, members: np.ndarray, vectors: Tensor) -> None:
        known.update(zip((keys[readout][n] for n in members), vectors.cpu(), strict=True))

    if name == "pooled" and not (encoder.architecture.causal or encoder.keeps_padding(name)):
        keep("pooled", new, encoder.embed_tokens(new_tokens, "pooled"))
    else:
        is_sequence = encoder.keeps_padding(name)
        needed = ends[new] if is_sequence else new_tokens.lengths
        for members, pooled, states in encoder.read_both(new_tokens, needed):
            batch = new[members]
            if pooled is not None:
                keep("pooled", batch, pooled)
            if is_sequence:
                bounds = (encoder.on_device(each[batch, None]) for each in (firsts, ends))
                keep("sequence", batch, _mean_state(states, *bounds))
    if not texts:
        return torch.empty(0, encoder.model.config.hidden_size)
    return torch.stack([known[key] for key in keys[name]])


def _mean_state(states: Tensor, firsts: Tensor, ends: Tensor) -> Tensor:
    """From `firsts` to `ends`: the mean of the unit states, times the states' mean length."""
    positions = torch.arange(states.shape[1], device=states.device)
    counted = (positions >= firsts) & (positions < ends)
    shares = counted / counted.sum(1, keepdim=True).clamp_min(1)
    lengths = states.norm(dim=-1).clamp_min(1e-12)
    capped = lengths * position_weights(lengths.square().where(positions < ends, torch.nan)).sqrt()
    return ((shares / lengths)[:, None] @ states)[:, 0] * (capped * shares).sum(1, keepdim=True)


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


def position_weights(sizes: Tensor) -> Tensor:
    """1 for each of a prompt's squared lengths [..., positions], but less for a huge one.

    Real encoders have a few states that are many times longer than the rest, as CLIP-L's start
    token is before the last block. Weighted so, those cannot swamp a sum. NaN marks no state.
    """
    limit = _MAX_RELATIVE_LENGTH**2 * sizes.nanmedian(dim=-1, keepdim=True).values
    return torch.where(sizes > limit, limit / sizes, 1)


def mean_square(values: Tensor, reference: Tensor) -> Tensor:
    """For each prompt. Of a sequence, with the `position_weights` of `reference`."""
    squares = values.square().mean(-1)
    if values.ndim == 2:
        return squares
    return (squares * position_weights(reference.square().sum(-1))).mean(1)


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
