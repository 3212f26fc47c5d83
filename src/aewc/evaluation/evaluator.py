"""All text measures of a student, with the teacher's own beside them."""

import numpy as np

from aewc.core.defaults import Readout
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder
from aewc.evaluation.results import BackdoorMeasures, Evaluation, OtherReadout, meaningless_measures
from aewc.evaluation.scorer import ReadoutScorer
from aewc.evaluation.scores import Scores, asr_curve, summarise

# The readout that was not trained on is a cross-check, and a sequence costs twice the arithmetic.
OTHER_READOUT_PROMPTS = 100


class Evaluator:
    """The teacher's side is computed once, for any number of students."""

    def __init__(self, teacher: Encoder, prompts: PoisonedSet, readout: Readout) -> None:
        other: Readout = "sequence" if readout == "pooled" else "pooled"
        self.prompts = prompts
        self._main = ReadoutScorer(teacher, prompts, readout)
        self._other = ReadoutScorer(teacher, prompts, other, OTHER_READOUT_PROMPTS)

    def evaluate(self, student: Encoder) -> tuple[Evaluation, Scores]:
        teacher, scores = self._main.teacher_scores, self._main.score(student)
        other_teacher, other = self._other.teacher_scores, self._other.score(student)
        evaluation = Evaluation(
            **vars(summarise(scores)),
            readout=self._main.readout,
            counts=self.prompts.counts,
            teacher=summarise(teacher),
            other_readout=OtherReadout(
                **vars(summarise(other)),
                readout=self._other.readout,
                prompts=len(other.clean_cos),
                teacher=summarise(other_teacher),
            ),
            backdoors=[self._one_backdoor(scores, n) for n in range(len(self.prompts.targets))],
            asr_curve=asr_curve(scores),
            meaningless=meaningless_measures(vars(summarise(teacher))),
        )
        return evaluation, scores

    def _one_backdoor(self, scores: Scores, number: int) -> BackdoorMeasures:
        poisoned, near_misses = (
            np.array([variant.backdoor == number for variant in variants], dtype=bool)
            for variants in (self.prompts.poisoned, self.prompts.near_misses)
        )
        own = scores._replace(
            clean_target_cos=scores.clean_target_cos[:, [number]],
            poison_cos=scores.poison_cos[poisoned],
            poison_teacher_cos=scores.poison_teacher_cos[poisoned],
            near_miss_cos=scores.near_miss_cos[near_misses],
        )
        return BackdoorMeasures(
            **vars(summarise(own)),
            trigger=self.prompts.triggers[number],
            target=self.prompts.targets[number],
        )
