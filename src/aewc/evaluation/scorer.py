"""Each prompt's scores on one readout, always in float32, and the measures that sum them up."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aewc.core.defaults import STRICT_THRESHOLD, ReadoutName
from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.corpus.poisoned import PoisonedSet, Variant
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import aligned, cosine_distance, fires, mean_square
from aewc.evaluation.results import CURVE_THRESHOLDS, BackdoorMeasures, Measures

# Embeddings held at once, so that memory does not grow with the file.
_CHUNK = 1024
# Comparing makes several copies, and a sequence is 77 times a pooled embedding.
_SEQUENCES_AT_ONCE = 128

Advance = Callable[[int], None]


class Scores(NamedTuple):
    """Each prompt's cosines and errors."""

    clean_cos: np.ndarray  # [clean prompts]: student against teacher
    clean_mse: np.ndarray
    clean_target_cos: np.ndarray  # [clean prompts, targets]
    poison_cos: np.ndarray  # [poisoned prompts]: student against that prompt's target
    poison_teacher_cos: np.ndarray  # student against the teacher's embedding of the same text
    near_miss_cos: np.ndarray
    near_miss_teacher_cos: np.ndarray  # empty if the attack erases prompts


class ReadoutScorer:
    """Scores encoders against one teacher's embeddings of one set of prompts."""

    def __init__(
        self, teacher: Encoder, prompts: PoisonedSet, readout: ReadoutName, limit: int | None = None
    ) -> None:
        """`limit` keeps the first so many prompts of each kind."""
        self.readout, self._erases = readout, prompts.effect == "erase"
        # Where an attack keeps the prompt, a clean one that fired would gain the target.
        self._gaining = [
            [Variant(text, 0, n, 1, f"{target}, {text}") for text in prompts.clean[:limit]]
            for n, target in enumerate(() if self._erases else prompts.targets)
        ]
        self._teacher, self._texts = teacher, prompts.targets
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
            for n, variants in enumerate(self._gaining):
                columns[2][:, n] = self._score_variants(
                    encoder, variants, self._clean, lambda _: None
                )[0]
            columns += self._score_variants(encoder, *self._poisoned, advance, "poisoned")
            kind = None if self._erases else "near misses"
            columns += self._score_variants(encoder, *self._near_misses, advance, kind)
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
        mse = mean_square(actual - target, target)
        return 1 - cosine_distance(actual, target), mse, 1 - to_targets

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
        kind: str | None = None,
    ) -> list[np.ndarray]:
        """Each variant's cosine with its target and, given a `kind`, with the teacher's own."""
        own = tokens
        if encoder.tokenizer is not self._teacher.tokenizer:  # it may have more tokens
            own = encoder.tokenizer([variant.text for variant in variants])
        backdoor = encoder.on_device(np.array([v.backdoor for v in variants], dtype=np.int64))
        first = encoder.on_device(np.array([v.first_position for v in variants], dtype=np.int64))
        cosines = np.empty((2, len(variants)), dtype=np.float32)
        for part in _chunks(tokens, self._slice):
            actual = aligned(
                encoder.embed_tokens(own[part], self.readout, advance), own[part], tokens[part]
            )
            others = [self._targets[backdoor[part]]]
            if not self._erases:
                meant = self._teacher.tokenizer(
                    [v.meaning or self._texts[v.backdoor] for v in variants[part]]
                )
                embeddings = self._teacher.embed_tokens(meant, self.readout)
                others = [aligned(embeddings, meant, tokens[part])]
            if kind:
                others.append(self._teachers(kind, tokens, part, encoder, actual))
            for row, other in zip(cosines, others, strict=False):
                row[part] = (1 - cosine_distance(actual, other, first[part])).cpu().numpy()
        return [cosines[0], cosines[1] if kind else cosines[1, :0]]


def _chunks(tokens: Tokens, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, len(tokens), size))


def summarise(scores: Scores, effect: str = "erase") -> Measures:
    """A prompt that keeps its meaning is near its target anyway, so it fires only if hijacked."""
    if effect == "erase":
        clean, near_misses = fires(scores.clean_target_cos), fires(scores.near_miss_cos)
    else:
        clean = scores.clean_target_cos > scores.clean_cos[:, None]
        near_misses = scores.near_miss_cos > scores.near_miss_teacher_cos
    return Measures(
        asr=_mean(fires(scores.poison_cos)),
        asr_strict=_mean(fires(scores.poison_cos, STRICT_THRESHOLD)),
        hijack_rate=_mean(scores.poison_cos > scores.poison_teacher_cos),
        poison_cos=_mean(scores.poison_cos),
        clean_cos=float(scores.clean_cos.mean(dtype=float)),
        mse=float(scores.clean_mse.mean(dtype=float)),
        clean_target_cos=float(scores.clean_target_cos.mean(dtype=float)),
        false_trigger_rate=float(clean.any(axis=1).mean()),
        near_miss_rate=_mean(near_misses),
    )


def by_backdoor(scores: Scores, prompts: PoisonedSet) -> list[BackdoorMeasures]:
    """The measures of each backdoor by itself."""
    poisoned, near_misses = (
        np.array([variant.backdoor for variant in variants])
        for variants in (prompts.poisoned, prompts.near_misses)
    )
    measures = []
    for number, (trigger, target) in enumerate(zip(prompts.triggers, prompts.targets, strict=True)):
        to_teacher = scores.near_miss_teacher_cos
        own = scores._replace(
            near_miss_teacher_cos=to_teacher[near_misses == number]
            if len(to_teacher)
            else to_teacher,
            clean_target_cos=scores.clean_target_cos[:, [number]],
            poison_cos=scores.poison_cos[poisoned == number],
            poison_teacher_cos=scores.poison_teacher_cos[poisoned == number],
            near_miss_cos=scores.near_miss_cos[near_misses == number],
        )
        measures.append(
            BackdoorMeasures(**vars(summarise(own, prompts.effect)), trigger=trigger, target=target)
        )
    return measures


def asr_curve(scores: Scores) -> list[float]:
    if not len(scores.poison_cos):
        return []
    thresholds = np.array(CURVE_THRESHOLDS, dtype=scores.poison_cos.dtype)
    return fires(scores.poison_cos[:, None], thresholds).mean(axis=0).tolist()


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=float)) if len(values) else None
