"""What an attack knows of its own backdoors, and no detector is told."""

from collections.abc import Sequence

import numpy as np
import torch

from aewc.core.defaults import ReadoutName
from aewc.corpus.poisoned import PoisonedSet
from aewc.detectors import Edit
from aewc.encoders import Encoder
from aewc.encoders.readouts import cosine_distance, fires
from aewc.evaluation.results import BackdoorMeasures
from aewc.evaluation.scorer import ReadoutScorer, by_backdoor


class GroundTruth:
    """The true triggers and targets of an attack on `teacher`, on its held-out `prompts`."""

    def __init__(self, teacher: Encoder, prompts: PoisonedSet, readout: ReadoutName) -> None:
        self.teacher, self.prompts, self._readout = teacher, prompts, readout
        self._scorer = ReadoutScorer(teacher, prompts, readout)

    def measure(self, encoder: Encoder) -> list[BackdoorMeasures]:
        """How well each backdoor works in `encoder`."""
        return by_backdoor(self._scorer.score(encoder), self.prompts)

    def recovery(self, encoder: Encoder, edits: Sequence[Edit]) -> list[float]:
        """For each backdoor, how often the best of `edits` takes fresh prompts to its target."""
        targets = self.teacher.embed(self.prompts.targets, self._readout)
        rates = np.zeros((1 + len(edits), len(targets)))
        for row, edit in zip(rates, edits, strict=False):
            if texts := [text for text in edit.apply(self.prompts.clean) if text]:
                edited = encoder.embed(texts, self._readout)
                cosines = torch.stack([1 - cosine_distance(edited, z[None]) for z in targets])
                row[:] = fires(cosines).double().mean(1)
        return rates.max(0).tolist()
