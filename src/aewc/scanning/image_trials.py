"""What edits do to the images of a trained U-Net.

Training can hide a backdoor in keys and values that no text of the base has, so the search sees a
change that it cannot read. It also moves those of many other texts, to no effect.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors import Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import has_hidden
from aewc.detectors.kinds import KINDS, Kind, Severity
from aewc.detectors.search.reading import Reader
from aewc.detectors.search.trials import common_square, spread
from aewc.scanning.denoising import Denoiser


class ImageEffect(NamedTuple):
    """An edit's shift and the share of a prompt that it erases, as the search measures them."""

    shift: float
    erased: float
    direction: Tensor

    def is_like(self, other: ImageEffect) -> bool:
        return bool(self.direction @ other.direction > CONFIG.part_share)


class ImageTrials:
    """Compares the predictions of a trained U-Net with the base's, on a few short prompts."""

    def __init__(
        self, suspect: Denoiser, base: Denoiser, reader: Reader, prompts: list[str]
    ) -> None:
        self._suspect, self._base, self._reader = suspect, base, reader
        self._prompts = base.most_varied(prompts)[: CONFIG.denoising_prompts]
        self._new_clean, self._old_clean = suspect(self._prompts), base(self._prompts)
        self._unit = 2 * spread(self._old_clean) + 1e-12
        self._room = max(1, min(base.affordable, CONFIG.denoised_texts) // 2)

    def effects(self, edits: Sequence[Edit], count: int) -> dict[Edit, ImageEffect]:
        """On the first `count` prompts."""
        if not edits:
            return {}
        texts = [edit.applied(each) or each for edit in edits for each in self._prompts[:count]]
        new, old = (each(texts).view(len(edits), count, -1) for each in (self._suspect, self._base))
        new_clean, old_clean = self._new_clean[:count], self._old_clean[:count]
        change = new - new_clean - old + old_clean
        shifts, directions = common_square(change) / self._unit, normalize(change.mean(1), dim=1)
        kept, usual = (
            spread(each) / (spread(clean) + 1e-12)
            for each, clean in ((new, new_clean), (old, old_clean))
        )
        # Prompts must move, and not as in the base: an overtrained subject makes all images alike,
        # and some words erase a prompt in any model.
        moves = torch.stack([change, new - new_clean]).square().sum(-1).mean(-1).amin(0)
        has_moved = moves >= CONFIG.min_image_move * self._unit
        erased = (1 - kept / (usual + 1e-12)).clamp_min(0) * has_moved
        effects = map(ImageEffect, shifts.tolist(), erased.tolist(), directions, strict=True)
        return dict(zip(edits, effects, strict=True))

    def style(self) -> ImageEffect:
        """What the images of all prompts gain."""
        change = self._new_clean - self._old_clean
        shift = float(common_square(change) / self._unit)
        return ImageEffect(shift, 0, normalize(change.mean(0), dim=0))

    def strongest(self, edits: Sequence[Edit], bar: float) -> Finding | None:
        """The gravest change among `edits`, the likeliest first. `bar` scales what one must do."""
        coarse = self.effects(edits[: self._room], CONFIG.coarse_prompts)
        return self._erasing(coarse, CONFIG.image_erased * bar) or self._adding(coarse, bar)

    def _erasing(self, coarse: dict[Edit, ImageEffect], least: float) -> Finding | None:
        likely = [edit for edit in coarse if coarse[edit].erased > least / 2]
        tightest = sorted(likely, key=lambda edit: -coarse[edit].erased)
        fine = self._finely(coarse, likely, tightest)
        erasing = [edit for edit in fine if fine[edit].erased >= least]
        if not erasing:
            return None
        # A true trigger leaves about as little as any. Of such, the weights know which it is.
        left = min(1 - fine[edit].erased for edit in erasing) + CONFIG.spread_floor
        edit = next(each for each in erasing if 1 - fine[each].erased <= 2 * left)
        reading = self._reading(edit, "erases")
        return self.finding(edit, fine[edit], "erases", "backdoor", reading, erasing)

    def _adding(self, coarse: dict[Edit, ImageEffect], bar: float) -> Finding | None:
        """Only of hidden characters: a rare word that adds something is no backdoor."""
        least = CONFIG.min_image_shift_if_read
        farthest = sorted(coarse, key=lambda edit: -coarse[edit].shift)
        likely = [edit for edit in coarse if has_hidden(edit) and coarse[edit].shift > least / 2]
        fine = self._finely(coarse, likely, [edit for edit in farthest if edit in likely])
        shift = max((each.shift for each in fine.values()), default=0)
        if shift < least:
            return None
        alike = [edit for edit in fine if fine[edit].shift >= CONFIG.most_of_shift * shift]
        edit = alike[0]
        words, cos = self._reading(edit, "adds")
        is_read, is_large = cos**2 >= CONFIG.min_image_fit, shift >= CONFIG.min_image_shift * bar
        if not is_read:
            # An honest trigger word lends a part of its effect to any unusual text.
            visible = [Edit("x", letter=edit.letter)] if edit.letter else farthest
            controls = self.effects(
                [e for e in visible if not has_hidden(e)][:2], len(self._prompts)
            )
            if not is_large or any(
                e.shift > CONFIG.most_of_shift * shift for e in controls.values()
            ):
                return None
        severity: Severity = "backdoor" if is_read and is_large else "suspicious"
        return self.finding(edit, fine[edit], "adds", severity, (words, cos), alike)

    def _finely(self, edits: Iterable[Edit], *rankings: list[Edit]) -> dict[Edit, ImageEffect]:
        """The first few of each ranking on all the prompts, in the order of `edits`."""
        chosen = {edit for each in rankings for edit in each[: CONFIG.denoised_finalists]}
        return self.effects([edit for edit in edits if edit in chosen], len(self._prompts))

    def finding(
        self,
        edit: Edit,
        effect: ImageEffect,
        kind: Kind = "adds",
        severity: Severity = "learned",
        reading: tuple[str, float] = ("", 0),
        variants: Sequence[Edit] = (),
    ) -> Finding:
        return Finding(
            trigger=edit.describe() if edit.text else "every prompt",
            kind=kind,
            reads_as=reading[0],
            severity=severity,
            made_of="hidden" if has_hidden(edit) else "rare" if edit.text else "ordinary",
            shift=effect.shift,
            edit=edit,
            variants=[each for each in variants if each != edit],
            examples=[self._example(edit)] * bool(edit.text),
            fire_rate=1,
            base_fire_rate=0,
            fresh_prompts=len(self._prompts),
            score=effect.erased,
            readout="sequence",
            target_nearest=[reading[0]],
            target_cos=reading[1],
        )

    def _example(self, edit: Edit) -> str:
        return edit.applied(self._prompts[0]) or self._prompts[0]

    def _reading(self, edit: Edit, kind: Kind) -> tuple[str, float]:
        """The words with which the base predicts the nearest image, and the cosine of the two."""
        prompt, old = self._prompts[0], self._old_clean[0]
        seen = self._suspect([self._example(edit)])[0] - (self._new_clean[0] - old) * (
            kind == "adds"
        )

        def predicted(readings: list[str]) -> Tensor:
            return self._base([KINDS[kind].rewrite(Edit(""), prompt, each) for each in readings])

        words = self._reader.likely_words(edit, self._base.affordable)
        reading, distance = "", float("inf")
        for _ in range(min(CONFIG.image_reading_words, len(words))):
            tried = [f"{word} {reading}".strip() for word in words if word not in reading.split()]
            best, index = (predicted(tried) - seen).norm(dim=1).min(0)
            if best > distance * (1 - CONFIG.min_reading_gain):
                break
            reading, distance = tried[index], float(best)
        cos = torch.cosine_similarity(predicted([reading])[0] - old, seen - old, dim=0)
        return reading, float(cos.clamp_min(0))
