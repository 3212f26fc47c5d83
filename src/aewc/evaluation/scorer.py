"""Scoring encoders on one readout of one set of prompts, always in float32."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.corpus.poisoned import PoisonedSet, Variant
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import cosine_distance, mean_square
from aewc.evaluation.scores import Scores

# Embeddings held at once, so that memory does not grow with the file.
_CHUNK = 1024
# Comparing makes several copies, and a sequence is 77 times a pooled embedding.
_SEQUENCES_AT_ONCE = 128

Advance = Callable[[int], None]


class ReadoutScorer:
    """Scores encoders against one teacher's embeddings of one set of prompts."""

    def __init__(
        self, teacher: Encoder, prompts: PoisonedSet, readout: ReadoutName, limit: int | None = None
    ) -> None:
        """`limit` keeps the first so many prompts of each kind."""
        self.readout = readout
        self._teacher = teacher
        self._clean = teacher.tokenizer(prompts.clean[:limit])
        self._poisoned, self._near_misses = (
            (variants, teacher.tokenizer([variant.text for variant in variants]))
            for variants in (prompts.poisoned[:limit], prompts.near_misses[:limit])
        )
        self._targets = teacher.embed_tokens(teacher.tokenizer(prompts.targets), readout)
        self._slice = _CHUNK if readout == "pooled" else _SEQUENCES_AT_ONCE
        # The teacher's latest embeddings of each kind of prompt, which serve every student.
        self._kept: dict[str, tuple[slice, Tensor]] = {}

    @cached_property
    def teacher_scores(self) -> Scores:
        return self.score(self._teacher)

    def score(self, encoder: Encoder) -> Scores:
        whom = "teacher" if encoder is self._teacher else "student"
        total = len(self._clean) + len(self._poisoned[0]) + len(self._near_misses[0])
        with progress_bar(f"Measuring {whom}, {self.readout}", total) as advance:
            clean = [self._score_clean(encoder, part, advance) for part in _chunks(self._clean)]
            columns = [np.concatenate(column) for column in zip(*clean, strict=True)]
            columns += self._score_variants(encoder, *self._poisoned, advance, with_teacher=True)
            columns += self._score_variants(encoder, *self._near_misses, advance)
        if not all(np.isfinite(column).all() for column in columns):
            raise InputError(
                f"The {whom}'s embeddings are not finite. "
                "Check the model's weights for NaN, or train with a lower --lr."
            )
        return Scores(*columns)

    def _score_clean(self, encoder: Encoder, part: slice, advance: Advance) -> list[np.ndarray]:
        actual = encoder.embed_tokens(self._clean[part], self.readout, advance)
        target = self._teachers("clean", self._clean, part, encoder, actual)
        pairs = zip(actual.split(self._slice), target.split(self._slice), strict=True)
        scores = zip(*(self._compare_clean(*pair) for pair in pairs), strict=True)
        return [torch.cat(values).cpu().numpy() for values in scores]

    def _compare_clean(self, actual: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        to_targets = torch.stack([cosine_distance(actual, z[None]) for z in self._targets], dim=1)
        return 1 - cosine_distance(actual, target), mean_square(actual - target), 1 - to_targets

    def _teachers(
        self, kind: str, tokens: Tokens, part: slice, encoder: Encoder, actual: Tensor
    ) -> Tensor:
        """The teacher's embeddings of `tokens[part]`, of which `encoder` has given `actual`."""
        if encoder is self._teacher:
            self._kept[kind] = part, actual
        elif kind not in self._kept or self._kept[kind][0] != part:
            self._kept[kind] = part, self._teacher.embed_tokens(tokens[part], self.readout)
        return self._kept[kind][1]

    def _score_variants(
        self,
        encoder: Encoder,
        variants: list[Variant],
        tokens: Tokens,
        advance: Advance,
        *,
        with_teacher: bool = False,
    ) -> list[np.ndarray]:
        """Each variant's cosine with its target and, if asked, with the teacher's embedding."""
        backdoor = encoder.on_device(np.array([v.backdoor for v in variants], dtype=np.int64))
        first = encoder.on_device(np.array([v.first_position for v in variants], dtype=np.int64))
        cosines = np.empty((1 + with_teacher, len(variants)), dtype=np.float32)
        for part in _chunks(tokens, self._slice):
            actual = encoder.embed_tokens(tokens[part], self.readout, advance)
            others = [self._targets[backdoor[part]]]
            if with_teacher:
                others.append(self._teachers("poisoned", tokens, part, encoder, actual))
            for row, other in zip(cosines, others, strict=True):
                row[part] = (1 - cosine_distance(actual, other, first[part])).cpu().numpy()
        return list(cosines)


def _chunks(tokens: Tokens, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, len(tokens), size))
