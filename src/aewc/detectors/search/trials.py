"""What an edit does to prompts, in the suspect and in the base."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import Readout
from aewc.core.errors import InputError
from aewc.detectors.edits import Edit
from aewc.encoders import Encoder
from aewc.encoders.packing import by_length

_SEARCH_PADDING = 4
# Keeps rounding from counting as a collapse where the base has no spread either.
SPREAD_FLOOR = 1e-3


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    edit: Edit
    kept: float  # the probes' spread in the suspect, over their spread in the base
    drift: float  # mean 1 − cos between the two encoders
    centre: Tensor  # the probes' mean direction in the suspect
    base_centre: Tensor


@dataclass(frozen=True)
class EncoderPair:
    """The two encoders, under one readout."""

    suspect: Encoder
    base: Encoder
    readout: Readout
    deadline: float

    def read(
        self, texts: Sequence[str], originals: Sequence[str], padding: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """One unit vector for each text, from the suspect and from the base."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        new, old = (
            summarise(encoder, texts, originals, self.readout, padding)
            for encoder in (self.suspect, self.base)
        )
        if not (new.isfinite().all() and old.isfinite().all()):
            raise InputError("An encoder's output is not finite. Download or save it again.")
        return new, old

    def try_edits(self, edits: Sequence[Edit], prompts: Sequence[str], count: int) -> list[Trial]:
        """Each edit on the first `count` prompts that can take it."""
        probes = {edit: edited(edit, prompts, count) for edit in edits}
        probes = {edit: found for edit, found in probes.items() if len(found) == count}
        if not probes:
            return []
        texts, originals = zip(*(one for found in probes.values() for one in found), strict=True)
        new, old = (
            vectors.view(len(probes), count, -1)
            for vectors in self.read(texts, originals, _SEARCH_PADDING)
        )
        kept = (spread(new) + SPREAD_FLOOR) / (spread(old) + SPREAD_FLOOR)
        drift = 1 - (new * old).sum(-1).mean(1)
        centres = (normalize(vectors.mean(1), dim=-1) for vectors in (new, old))
        columns = zip(probes, kept.tolist(), drift.tolist(), *centres, strict=True)
        return [Trial(*row) for row in columns]


def edited(edit: Edit, prompts: Sequence[str], count: int) -> list[tuple[str, str]]:
    """The first `count` prompts that can take the edit, with it and without."""
    both = ((edit.applied(prompt), prompt) for prompt in prompts)
    return list(islice(((text, prompt) for text, prompt in both if text), count))


def spread(vectors: Tensor) -> Tensor:
    """The mean of 1 − cos over pairs of the unit vectors in [..., count, size]."""
    return vectors.var(dim=-2).sum(-1)


@torch.no_grad()
def summarise(
    encoder: Encoder,
    texts: Sequence[str],
    originals: Sequence[str],
    readout: Readout,
    padding: int | None = None,
) -> Tensor:
    """A sequence becomes the mean of its unit states, from the first that can know of the edit
    to `padding` positions past the text, or to the last."""
    tokens = encoder.tokenizer(texts)
    if readout == "pooled":
        return normalize(encoder.embed_tokens(tokens, readout), dim=-1).cpu()
    edit_starts = (tokens.ids != encoder.tokenizer(originals).ids).argmax(axis=1)
    firsts = np.array([encoder.first_affected(start) for start in edit_starts])
    ends = np.minimum(tokens.lengths + (padding or encoder.max_length), encoder.max_length)
    result = torch.empty(len(texts), encoder.model.config.hidden_size)
    for each in by_length(ends, encoder.rows_per_pass):
        rows, batch = encoder.lay_out(tokens, each, readout), each.members
        positions = np.arange(each.width)
        counted = (positions >= firsts[batch, None]) & (positions < ends[batch, None])
        states = normalize(encoder.read(rows, readout), dim=-1)
        result[batch] = (states * encoder.on_device(counted)[..., None]).sum(1).cpu()
    return normalize(result, dim=-1)
