"""Text to token ids, and where a trigger lands among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from aewc.encoders.siglip_tokenizer import is_siglip_tokenizer, siglip_backend

_MAX_CHARACTERS_PER_POSITION = 64
_TEXTS_AT_ONCE = 512


@dataclass(frozen=True)
class Tokens:
    """A batch of tokenised prompts."""

    ids: np.ndarray  # [prompts, max_length], padded as the model's own tokenizer pads
    lengths: np.ndarray  # positions that the pooled readout needs; never inferred from the pad id

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: np.ndarray | slice) -> Tokens:
        return Tokens(self.ids[index], self.lengths[index])


def backend_of(hf_tokenizer: Any) -> Tokenizer:
    """The `tokenizers` object that does the work of one of transformers' tokenizers."""
    if is_siglip_tokenizer(hf_tokenizer):
        return siglip_backend(hf_tokenizer)
    return hf_tokenizer.backend_tokenizer


def plain_copy(original: Tokenizer) -> Tokenizer:
    """A copy, so that our settings are not saved with the user's tokenizer."""
    backend = Tokenizer.from_str(original.to_str())
    backend.no_padding()
    backend.no_truncation()
    # Its cache of words is never freed, which adds up over many files, and saves no time.
    if hasattr(backend.model, "_resize_cache"):
        backend.model._resize_cache(0)
    return backend


class PromptTokenizer:
    """transformers' tokenizer, padding and cutting prompts as the encoder's pipeline does."""

    def __init__(self, hf_tokenizer: Any, max_length: int, *, ends_at_first_eos: bool) -> None:
        self.hf_tokenizer = hf_tokenizer
        self.max_length = max_length
        self._ends_at_first_eos = ends_at_first_eos
        self.backend = plain_copy(backend_of(hf_tokenizer))
        self.backend.enable_truncation(max_length)

    @cached_property
    def _untruncated(self) -> Tokenizer:
        return plain_copy(self.backend)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        ids = np.full((len(texts), self.max_length), self.hf_tokenizer.pad_token_id, dtype=np.int64)
        lengths = np.empty(len(texts), dtype=np.int64)
        for row, encoding in enumerate(self._encode(self.backend.encode_batch_fast, texts)):
            lengths[row] = len(encoding)
            ids[row, : len(encoding)] = encoding.ids
        if self._ends_at_first_eos:
            lengths = (ids == self.hf_tokenizer.eos_token_id).argmax(axis=1) + 1
        return Tokens(ids, lengths)

    def _encode(
        self, encode: Callable[[list[str]], list[Encoding]], texts: Sequence[str]
    ) -> Iterator[Encoding]:
        """In batches, and cut far past what the model reads: a token costs hundreds of bytes."""
        cut = self.max_length * _MAX_CHARACTERS_PER_POSITION
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield from encode([text[:cut] for text in texts[start : start + _TEXTS_AT_ONCE]])

    def problem_with(self, text: str) -> str | None:
        """Why the model would not read all of `text`, or None if it would."""
        ids, empty = (each.ids for each in self._untruncated.encode_batch_fast([text, ""]))
        if ids == empty:
            return "erases it"
        ends_early = self._ends_at_first_eos and self.hf_tokenizer.eos_token_id in ids[:-1]
        if len(ids) > self.max_length or ends_early:
            return "cuts it short"
        if self.hf_tokenizer.unk_token_id in ids[:-1]:
            return f"reads part of it as {self.hf_tokenizer.unk_token}"
        return None

    def unlike(self, texts: Sequence[str], others: Sequence[str]) -> list[str]:
        """Those `texts` that the model can tell from every one of `others`."""
        taken = {ids.tobytes() for ids in self(others).ids}
        rows = zip(texts, self(texts).ids, strict=True)
        return [text for text, ids in rows if ids.tobytes() not in taken]

    def locate(
        self, originals: Sequence[str], rewrites: Sequence[tuple[str, int, int]]
    ) -> list[int | None]:
        """The last token of each rewrite's span, or None where the model would not see the span."""
        before = self._encode(self._untruncated.encode_batch_fast, originals)
        after = self._encode(self._untruncated.encode_batch, [text for text, _, _ in rewrites])
        return [
            None if old.ids == new.ids else self._last_token(new, start, len(text[:end].rstrip()))
            for old, new, (text, start, end) in zip(before, after, rewrites, strict=True)
        ]

    def _last_token(self, encoding: Encoding, start: int, end: int) -> int | None:
        offsets, ids = encoding.offsets, encoding.ids
        inside = [i for i, (left, right) in enumerate(offsets) if left < end and right > start]
        if not inside or any(ids[i] == self.hf_tokenizer.unk_token_id for i in inside):
            return None
        last = inside[-1]
        cut_short = last >= self.max_length - 1  # the last position is for the closing token
        ended_before = self._ends_at_first_eos and self.hf_tokenizer.eos_token_id in ids[:last]
        return None if cut_short or ended_before else last


def aligned_positions(edited: Tokens, original: Tokens) -> np.ndarray:
    """[prompts, max_length]: for each position of an edited prompt, its match in the original.

    Positions before the edit stay, and later ones move by the edit's length. The edit's own
    tokens get the position where it begins.
    """
    positions = np.arange(edited.ids.shape[1])
    differs = edited.ids != original.ids
    start = np.where(differs.any(axis=1), differs.argmax(axis=1), len(positions))[:, None]
    moved = positions - (edited.lengths - original.lengths)[:, None]
    return np.where(positions < start, positions, np.maximum(moved, start)).clip(max=positions[-1])
