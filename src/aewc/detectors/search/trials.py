"""What an edit does to prompts, in the suspect and in the base."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout


class OutOfTime(Exception):
    """The search's time limit has passed."""

    pass


@dataclass(frozen=True)
class Trial:
    """The effect of one edit on a few prompts."""

    edit: Edit
    kept: float  # the probes' spread in the suspect, over their spread in the base
    drift: float  # mean 1 − cos between the two encoders
    centre: Tensor  # the probes' mean direction in the suspect
    base_centre: Tensor


@dataclass(frozen=True)
class EncoderPair:
    """The suspect and its base, under one readout."""

    suspect: Encoder
    base: Encoder
    readout: ReadoutName
    deadline: float

    def read(
        self, texts: Sequence[str], originals: Sequence[str], padding: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """One unit vector for each text, from the suspect and from the base."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        new, old = (
            Readout(encoder, self.readout).summaries(texts, originals, padding)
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
            for vectors in self.read(texts, originals, CONFIG.padding)
        )
        kept = (spread(new) + CONFIG.spread_floor) / (spread(old) + CONFIG.spread_floor)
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
