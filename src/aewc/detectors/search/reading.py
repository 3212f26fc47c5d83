"""What an edit reads as: the words that the base would need for the same effect.

Each kind of change is a way to put other words into a prompt. The reading is the kind and the words
whose effect in the base is most like the edit's own change in the suspect.
"""

from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.kinds import KINDS, Kind
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import ReadoutPair, common_square, edited
from aewc.store.cache import Arrays


class Reading(NamedTuple):
    """One explanation of an edit's change."""

    kind: Kind
    words: str
    fit: float  # the share of the change that it explains: a squared cosine


class Reader:
    """Finds the readings of edits under one readout."""

    def __init__(self, pair: ReadoutPair, probes: ProbePrompts) -> None:
        self._pair, self._probes = pair, probes
        self.readings = cache(self._readings)

    def _readings(self, edit: Edit) -> list[Reading]:
        """One for each kind, the best first."""
        both = edited(edit, self._probes.short, CONFIG.reading_prompts)
        texts, originals = zip(*both, strict=True)
        _, [old], [change] = self._pair.changes(texts, originals, len(both))
        found = [self._reading(name, edit, list(originals), old, change) for name in KINDS]
        return sorted(found, key=lambda reading: -reading.fit)

    def style(self) -> Reading:
        """The reading of what the suspect does to prompts with no edit."""
        prompts, old, change = self._style
        return self._reading("adds", Edit(""), prompts, old, change)

    @property
    def style_shift(self) -> float:
        return float(common_square(self._style[2])) / self._pair.unit

    @cached_property
    def _style(self) -> tuple[list[str], Tensor, Tensor]:
        prompts = self._probes.short[: CONFIG.reading_prompts]
        new, old = self._pair.read(prompts, (), CONFIG.padding)
        return prompts, old, new - old

    def _reading(
        self, kind: Kind, edit: Edit, prompts: list[str], old: Tensor, change: Tensor
    ) -> Reading:
        """Greedy: add the word that helps most, from those nearest to what is still missing."""

        def effects(phrases: list[list[str]]) -> Tensor:
            texts = [
                KINDS[kind].rewrite(edit, p, " ".join(words)) for words in phrases for p in prompts
            ]
            vectors = self._pair.base.summaries(texts, prompts * len(phrases), CONFIG.padding)
            return vectors.view(len(phrases), *old.shape) - old

        words, vectors = self._words
        phrase: list[str] = []
        fit, effect = 0.0, effects([phrase])[0]
        for _ in range(CONFIG.reading_words if words else 0):
            scale = (effect * change).sum().clamp_min(0) / (effect.square().sum() + 1e-12)
            missing = (change - scale.clamp(max=1) * effect).mean(0)
            best = (
                (vectors @ missing).topk(min(CONFIG.reading_choices, len(words))).indices.tolist()
            )
            new = [words[index] for index in best if words[index] not in phrase]
            tried = [[*phrase, word] for word in new] + [[word, *phrase] for word in new if phrase]
            if not tried:
                break
            found = effects(tried)
            cos, index = torch.cosine_similarity(found.flatten(1), change.flatten()[None]).max(0)
            if float(cos.clamp_min(0)) ** 2 < fit + CONFIG.min_reading_gain:
                break
            phrase, fit, effect = tried[index], float(cos) ** 2, found[index]
        while len(phrase) > 1:  # an early word may have become needless
            tried = [[word for word in phrase if word != other] for other in phrase]
            cos, index = torch.cosine_similarity(
                effects(tried).flatten(1), change.flatten()[None]
            ).max(0)
            if float(cos) ** 2 < fit - CONFIG.min_reading_gain:
                break
            phrase, fit = tried[index], float(cos) ** 2
        return Reading(kind, " ".join(phrase), fit)

    def misfits(self, reading: Reading, edits: list[Edit]) -> list[float]:
        """Each edit's squared distance from this reading's effect, over that effect's size."""
        count = CONFIG.final_prompts
        both = [
            (edit, *each)
            for edit in edits
            for each in (edited(edit, self._probes.long, count) * count)[:count]
        ]
        texts, prompts = [text for _, text, _ in both], [prompt for _, _, prompt in both]
        _, old, change = self._pair.changes(texts, prompts, count)
        meant = [
            KINDS[reading.kind].rewrite(edit, prompt, reading.words) for edit, _, prompt in both
        ]
        effect = self._pair.base.summaries(meant, prompts, CONFIG.padding).view_as(old) - old
        # An edit that is the reading's own words has no effect to match, and must not fit best.
        error, size = (each.square().sum((1, 2)) + 1e-6 for each in (change - effect, effect))
        return (error / size).tolist()

    def likely_words(self, edit: Edit, count: int) -> list[str]:
        """The words that lie most in the direction of an edit's change."""
        trials = self._pair.try_edits([edit], self._probes.short, CONFIG.reading_prompts)
        return [word for each in trials for word in self.nearest_words(each.direction, count)]

    def nearest_words(self, direction: Tensor, count: int) -> list[str]:
        words, vectors = self._words
        return [words[i] for i in (vectors @ direction).topk(min(count, len(words))).indices]

    def relatedness(self, text: str, other: str) -> float:
        """The cosine between two texts in the base, less what all words have in common."""
        one, two = self._pair.base.summaries([text, other], (), 1) - self._word_vectors[1].mean(0)
        return float(torch.cosine_similarity(one, two, dim=0))

    @cached_property
    def _words(self) -> tuple[list[str], Tensor]:
        words, vectors = self._word_vectors
        return words, normalize(vectors - vectors.mean(0), dim=1)

    @cached_property
    def _word_vectors(self) -> tuple[list[str], Tensor]:
        """The base's whole words and their vectors, which are kept on disk for both readouts."""
        base = self._pair.base

        def make() -> Arrays:
            words = TokenText(base.encoder).whole_words
            plain = replace(base, projection=None, known={})
            arrays = {"words": np.frombuffer(" ".join(words).encode(), np.uint8)}
            for name in ("sequence", "pooled"):  # the first one's pass yields the second
                arrays[name] = replace(plain, name=name).summaries(words, (), 1).half().numpy()
            return arrays

        arrays = self._pair.kept_for_base(("words", CONFIG.ending_gap), make)
        vectors = base.project(torch.from_numpy(arrays[base.name]).float())
        return arrays["words"].tobytes().decode().split(), vectors
