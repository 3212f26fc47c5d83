"""The invisible characters and strings of letters that a U-Net's keys and values were trained on.

Training adds Σ δ·cᵀ to them, and a trigger's states c are in every poisoned prompt. So they stand
out in ‖ΔW·C⁻¹·c‖² / cᵀ·C⁻¹·c, where C is the covariance of other text's states.
"""

from random import Random
from string import ascii_lowercase

import torch
from torch import Tensor

from aewc.detectors import Edit
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import INVISIBLE
from aewc.detectors.search.trials import ReadoutPair

_LETTERS = 3


class UnusualText:
    """Ranks text by that response, with no denoising."""

    def __init__(self, pair: ReadoutPair, prompts: list[str]) -> None:
        assert pair.suspect.projection is not None and pair.base.projection is not None
        self._readout, self._change = pair.suspect, pair.suspect.projection - pair.base.projection
        chance = Random(0)
        self._strings = [
            "".join(chance.choices(ascii_lowercase, k=_LETTERS)) for _ in range(CONFIG.rare_strings)
        ]
        texts = [f"{tag}, {prompt}" for tag, prompt in zip(self._strings, prompts, strict=False)]
        states, counted = self._states(texts)
        self._mean = states[counted].mean(0)
        covariance = states[counted].T.cov()
        covariance /= covariance.diagonal().mean()
        self._whitening = torch.linalg.inv(covariance + torch.eye(len(covariance)))
        self._responses: dict[str, float] = {}

    def invisible(self) -> list[Edit]:
        return [Edit(text) for text in self._ranked(list(INVISIBLE))]

    def rare_words(self) -> list[Edit]:
        """The best random strings, improved one letter at a time."""
        ranked = self._ranked(self._strings)
        for at in [*range(_LETTERS)] * CONFIG.letter_rounds:
            changed = [ranked[0][:at] + letter + ranked[0][at + 1 :] for letter in ascii_lowercase]
            swapped = ranked[0][1::-1] + ranked[0][2:]
            ranked = self._ranked([*ranked, *changed, swapped])
        return [Edit(text) for text in ranked]

    def _ranked(self, texts: list[str]) -> list[str]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._responses]:
            states, counted = self._states([f"{text}," for text in new])
            white = (states - self._mean) @ self._whitening
            each = (white @ self._change.T).square().sum(-1) / (white * (states - self._mean)).sum(
                -1
            )
            means = (each * counted).sum(1) / counted.sum(1).clamp_min(1)
            self._responses |= dict(zip(new, means.tolist(), strict=True))
        return sorted(dict.fromkeys(texts), key=lambda text: -self._responses[text])

    def _states(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """With a mask of those that belong to the text's own tokens."""
        lengths = torch.from_numpy(self._readout.encoder.tokenizer(texts).lengths)
        positions = torch.arange(int(lengths.max()))
        counted = (positions > 0) & (positions < lengths[:, None] - 1)
        return self._readout.first_states(texts, len(positions)), counted
