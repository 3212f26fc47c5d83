"""Words for a target: the texts whose embeddings in the base are nearest to it."""

import hashlib
import string
from collections.abc import Sequence
from contextlib import suppress

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import summarise
from aewc.encoders import Encoder
from aewc.store import cache_folder, replacing

FORMAT = 1
_MAX_WORDS = 16_000  # vocabularies list the frequent ones first
_BATCH = 2048
_PROMPTS = 100
_SHORTLIST = 24
_LONGEST = 6


def nearest_texts(target: Tensor, base: Encoder, prompts: Sequence[str]) -> list[tuple[str, float]]:
    """A phrase put together for it, the nearest words and the nearest prompt, with cosines."""
    some = prompts[:_PROMPTS]
    cos, index = (summarise(base, some, some, "pooled") @ target).max(0)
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
        tried = summarise(base, texts, texts, "pooled")
        cos, index = (tried @ target).max(0)
        if cos < reached + 0.01:
            break
        phrase, reached, missing = texts[index], float(cos), target - cos * tried[index]
    return {phrase: reached}


def _word_embeddings(base: Encoder) -> tuple[list[str], Tensor]:
    """The base's whole words and their embeddings, which are kept on disk."""
    token_text = TokenText(base)
    depends_on = FORMAT, base.fingerprint, token_text.ids([string.printable])
    path = cache_folder() / "scan" / f"{hashlib.sha256(repr(depends_on).encode()).hexdigest()}"
    path = path.with_suffix(".safetensors")
    # A cache that is missing, damaged or read-only costs time, never the scan.
    with suppress(OSError, SafetensorError, KeyError, TypeError), safe_open(path, "pt") as stored:
        words, vectors = stored.metadata()["words"].split(), stored.get_tensor("vectors").float()
        if len(words) == len(vectors) and vectors.sum().isfinite():
            return words, vectors
    escape_unprintable = [
        token_text.text([token]) for token in range(len(base.tokenizer.hf_tokenizer))
    ]
    words = [word for word in dict.fromkeys(escape_unprintable) if word.isalpha() and len(word) > 2]
    whole = zip(words, token_text.ids(words), strict=True)
    words = [word for word, ids in whole if len(ids) == 1][:_MAX_WORDS]
    batches = [words[start : start + _BATCH] for start in range(0, len(words) + 1, _BATCH)]
    vectors = torch.cat([summarise(base, batch, batch, "pooled") for batch in batches]).half()
    metadata = {"format_version": str(FORMAT), "words": " ".join(words)}
    with suppress(OSError, SafetensorError), replacing(path) as draft:
        save_file({"vectors": vectors}, draft, metadata)
    return words, vectors.float()
