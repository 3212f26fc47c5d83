"""Words for a target: the texts whose embeddings in the base are nearest to it."""

import string
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aewc.detectors.search.token_text import TokenText
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout
from aewc.store.cache import Arrays, load_or_make

_MAX_WORDS = 16_000  # vocabularies list the frequent ones first
_PROMPTS = 100
_SHORTLIST = 24
_LONGEST = 6


def nearest_texts(target: Tensor, base: Encoder, prompts: Sequence[str]) -> list[tuple[str, float]]:
    """A phrase put together for it, the nearest words and the nearest prompt, with cosines."""
    some = prompts[:_PROMPTS]
    cos, index = (Readout(base).summaries(some) @ target).max(0)
    found = {some[int(index)]: float(cos)}
    words, vectors = _word_embeddings(base)
    if words:
        cosines, best = (vectors @ target).topk(min(3, len(words)))
        found |= {words[index]: float(cos) for cos, index in zip(cosines, best, strict=True)}
        found |= _compose(target, base, words, vectors)
    return sorted(found.items(), key=lambda item: -item[1])


def _compose(target: Tensor, base: Encoder, words: list[str], vectors: Tensor) -> dict[str, float]:
    """Add the word that helps most, from those nearest to what is still missing."""
    phrase, reached, missing = "", -2.0, target
    for _ in range(_LONGEST):
        best = (vectors @ missing).topk(min(_SHORTLIST, len(words))).indices.tolist()
        texts = [f"{phrase} {words[index]}".strip() for index in best]
        texts += [f"{words[index]} {phrase}" for index in best if phrase]
        tried = Readout(base).summaries(texts)
        cos, index = (tried @ target).max(0)
        if cos < reached + 0.01:
            break
        phrase, reached, missing = texts[index], float(cos), target - cos * tried[index]
    return {phrase: reached}


def _word_embeddings(base: Encoder) -> tuple[list[str], Tensor]:
    """The base's whole words and their pooled embeddings, which are kept on disk."""
    token_text = TokenText(base)

    def make() -> Arrays:
        texts = [token_text.text([token]) for token in range(len(base.tokenizer.hf_tokenizer))]
        words = [word for word in dict.fromkeys(texts) if word.isalpha() and len(word) > 2]
        whole = zip(words, token_text.ids(words), strict=True)
        words = [word for word, ids in whole if len(ids) == 1][:_MAX_WORDS]
        vectors = Readout(base).summaries(words).half().numpy()
        return {"words": np.frombuffer(" ".join(words).encode(), np.uint8), "vectors": vectors}

    depends_on = base.fingerprint, token_text.ids([string.printable])
    arrays = load_or_make("scan", repr(depends_on).encode(), make)
    return arrays["words"].tobytes().decode().split(), torch.from_numpy(arrays["vectors"]).float()
