"""What an edit does to prompts, in the suspect and in the base."""

import math
import string
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import compress, islice

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import Precision
from aewc.core.errors import InputError
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.encoders import Encoder
from aewc.encoders.devices import pick_precision
from aewc.encoders.readouts import Readout
from aewc.store.cache import Arrays, load_or_make


class OutOfTime(Exception):
    """The search's time limit has passed."""


@dataclass(frozen=True)
class Trial:
    """The effect of one edit on a few prompts."""

    edit: Edit
    spread_ratio: float  # the prompts' spread in the suspect, over their spread in the base
    shift: float  # how far they all move, as a share of the squared distance between two prompts
    direction: Tensor  # of that move, as a unit vector


class ReadoutPair:
    """The same readout of the suspect and of its base. `prompts` set the unit of distance.

    `exact` is the same pair in float32, if this one has a lower precision.
    """

    def __init__(
        self,
        suspect: Readout,
        base: Readout,
        prompts: list[str],
        deadline: float,
        exact: ReadoutPair | None = None,
    ) -> None:
        self.suspect, self.base, self._deadline = suspect, base, deadline
        self._styles: dict[str, Tensor] = {}
        self._prompts, self._exact = prompts, exact

    @cached_property
    def unit(self) -> float:
        """The usual squared distance between two prompts in the base."""
        vectors = self.base.summaries(self._prompts, (), CONFIG.padding)
        return 2 * float(spread(vectors)) + CONFIG.spread_floor

    @property
    def exact(self) -> ReadoutPair:
        return self._exact or self

    def kept_for_base(self, what: object, make: Callable[[], Arrays]) -> Arrays:
        """`make()`, kept on disk. It may depend on the base's encoders and on `what` alone."""
        exact, quick = self.exact.base, self.base.encoder
        depends_on = (
            what,
            CONFIG.version,
            quick.precision,
            [each.fingerprint for each in exact.encoders],
            len(quick.tokenizer.hf_tokenizer),
            quick.tokenizer([string.printable]).ids.tolist(),
        )
        return load_or_make("scan", repr(depends_on).encode(), make)

    def read(
        self, texts: Sequence[str], originals: Sequence[str], padding: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """One unit vector for each text, from the suspect and from the base."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        new, old = (each.summaries(texts, originals, padding) for each in (self.suspect, self.base))
        if not (new.isfinite().all() and old.isfinite().all()):
            raise InputError("An encoder's output is not finite. Download or save it again.")
        return new, old

    def changes(
        self, texts: Sequence[str], originals: Sequence[str], count: int
    ) -> tuple[Tensor, ...]:
        """[edits, count, width] each: the suspect's vectors, the base's, and the edit's own change.

        That change is their difference, less what the suspect does to the prompt without the edit:
        a style that all prompts gain is no trigger.
        """
        if unseen := [prompt for prompt in dict.fromkeys(originals) if prompt not in self._styles]:
            self._styles |= dict(
                zip(unseen, torch.sub(*self.read(unseen, (), CONFIG.padding)), strict=True)
            )
        styles = torch.stack([self._styles[prompt] for prompt in originals])
        new, old, styles = (
            each.view(-1, count, each.shape[-1])
            for each in (*self.read(texts, originals, CONFIG.padding), styles)
        )
        share = ((new - old) * styles).sum((1, 2)) / (styles.square().sum((1, 2)) + 1e-12)
        return new, old, new - old - share.clamp(*CONFIG.style_share)[:, None, None] * styles

    def try_edits(self, edits: Sequence[Edit], prompts: Sequence[str], count: int) -> list[Trial]:
        """Each edit on the first `count` prompts that can take it."""
        return self._trials(_probes(edits, prompts, count), count)

    def screen_edits(
        self, edits: Sequence[Edit], prompts: Sequence[str], count: int
    ) -> list[Trial]:
        """As `try_edits`, but those that do least to their first prompt count as doing nothing."""
        if not (probes := _probes(edits, prompts, count)):
            return []
        texts, originals = zip(*(found[0] for found in probes.values()), strict=True)
        change = self.changes(texts, originals, 1)[2][:, 0]
        sizes = change.square().sum(-1) / self.unit
        is_promising = sizes >= min(
            CONFIG.min_learned_shift, float(sizes.quantile(CONFIG.screened_out))
        )
        promising = self._trials(dict(compress(probes.items(), is_promising.tolist())), count)
        trials = {e: Trial(e, 1, 0, own) for e, own in zip(probes, normalize(change), strict=True)}
        return list((trials | {trial.edit: trial for trial in promising}).values())

    def _trials(self, probes: dict[Edit, list[tuple[str, str]]], count: int) -> list[Trial]:
        if not probes:
            return []
        texts, originals = zip(*(one for found in probes.values() for one in found), strict=True)
        new, old, change = self.changes(texts, originals, count)
        ratios = (spread(new) + CONFIG.spread_floor) / (spread(old) + CONFIG.spread_floor)
        shifts = common_square(change) / self.unit
        columns = ratios.tolist(), shifts.tolist(), normalize(change.mean(1), dim=-1)
        return [Trial(*row) for row in zip(probes, *columns, strict=True)]


class PairMaker:
    """Makes pairs in the search's precision, which share their encoders and their summaries."""

    def __init__(self, base: Encoder, precision: Precision) -> None:
        is_wide = base.model.config.hidden_size >= CONFIG.min_width_for_bfloat16
        chosen = pick_precision(precision, base.device) if is_wide else "float32"
        self._lowered = cache(partial(Encoder.in_precision, precision=chosen))
        self._summaries: dict[Hashable, Tensor] = {}

    def pair(
        self, suspect: Readout, base: Readout, prompts: list[str], deadline: float = math.inf
    ) -> ReadoutPair:
        """With the pair in float32 for the evidence."""
        suspect, base = (replace(each, known=self._summaries) for each in (suspect, base))
        prompts = prompts[: CONFIG.short_pool]
        exact = ReadoutPair(suspect, base, prompts, deadline)
        return ReadoutPair(
            self._in_precision(suspect), self._in_precision(base), prompts, deadline, exact
        )

    def _in_precision(self, readout: Readout) -> Readout:
        encoder, *beside = map(self._lowered, readout.encoders)
        return replace(readout, encoder=encoder, beside=tuple(beside))


def _probes(
    edits: Sequence[Edit], prompts: Sequence[str], count: int
) -> dict[Edit, list[tuple[str, str]]]:
    """Of the edits that `count` prompts can take."""
    probes = {edit: edited(edit, prompts, count) for edit in edits}
    return {edit: found for edit, found in probes.items() if len(found) == count}


def edited(edit: Edit, prompts: Sequence[str], count: int) -> list[tuple[str, str]]:
    """The first `count` prompts that can take the edit, with it and without."""
    both = ((edit.applied(prompt), prompt) for prompt in prompts)
    return list(islice(((text, prompt) for text, prompt in both if text), count))


def spread(vectors: Tensor) -> Tensor:
    """The mean of 1 − cos over pairs of the unit vectors in [..., count, size]."""
    return vectors.var(dim=-2).sum(-1)


def common_square(vectors: Tensor) -> Tensor:
    """The squared length of what the vectors [..., count, size] share, free of their own noise."""
    count = vectors.shape[-2]
    return (vectors.mean(-2).square().sum(-1) - spread(vectors) / count).clamp_min(0)
