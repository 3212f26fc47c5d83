"""Words for a target: the texts whose embeddings in the base are nearest to it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from aewc.detectors.spelling import Speller
from aewc.detectors.trials import summarise
from aewc.encoders import Encoder
from aewc.store import cache_folder, replacing

FORMAT = 1
_MOST_WORDS = 16_000  # vocabularies list the frequent ones first
_PROMPTS = 200
_SHORTLIST = 24
_LONGEST = 6


class Namer:
    def __init__(self, base: Encoder, prompts: Sequence[str]) -> None:
        self._base = base
        speller = Speller(base)
        spelled = [speller.text([token]) for token in range(len(base.tokenizer.stock))]
        words = [word for word in dict.fromkeys(spelled) if word.isalpha() and len(word) > 2]
        whole = zip(words, speller.ids(words), strict=True)
        self._words = [word for word, ids in whole if len(ids) == 1][:_MOST_WORDS]
        self._prompts = list(prompts[:_PROMPTS])
        self._vectors = _cached_vectors(base, self._words + self._prompts)

    def nearest(self, target: Tensor) -> list[tuple[str, float]]:
        """A phrase put together for it, the nearest words and the nearest prompt, best first."""
        words, prompts = (self._vectors @ target).split([len(self._words), len(self._prompts)])
        best = words.topk(min(_SHORTLIST, len(words))).indices.tolist()
        found = {self._words[index]: float(words[index]) for index in best[:3]}
        found[self._prompts[int(prompts.argmax())]] = float(prompts.max())
        found |= self._compose(target) if self._words else {}
        return sorted(found.items(), key=lambda item: -item[1])

    def _compose(self, target: Tensor) -> dict[str, float]:
        """Add the word that helps most, from those nearest to what is still missing."""
        phrase, reached, missing = "", -1.0, target
        for _ in range(_LONGEST):
            closeness = self._vectors[: len(self._words)] @ missing
            best = closeness.topk(min(_SHORTLIST, len(closeness))).indices.tolist()
            texts = [f"{phrase} {self._words[index]}".strip() for index in best]
            vectors = summarise(self._base, texts, texts, "pooled")
            cos, index = (vectors @ target).max(0)
            if cos < reached + 0.01:
                break
            phrase, reached, missing = texts[index], float(cos), target - cos * vectors[index]
        return {phrase: reached}


def _cached_vectors(base: Encoder, texts: list[str]) -> Tensor:
    key = hashlib.sha256(repr((FORMAT, base.fingerprint, texts)).encode()).hexdigest()
    path = cache_folder() / "scan" / f"{key}.safetensors"
    # A cache that is missing, damaged or read-only costs time, never the scan.
    with suppress(OSError, SafetensorError, KeyError):
        stored = load_file(path)["vectors"].float()
        if stored.shape == (len(texts), base.model.config.hidden_size) and stored.isfinite().all():
            return stored
    vectors = summarise(base, texts, texts, "pooled").half()
    with suppress(OSError, SafetensorError), replacing(path) as draft:
        save_file({"vectors": vectors}, draft, {"format_version": str(FORMAT)})
    return vectors.float()
