"""All text measures of a student, with the teacher's own beside them."""

from aewc.core.defaults import OTHER_READOUT_PROMPTS, ReadoutName
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder
from aewc.evaluation.results import Evaluation, OtherReadout, meaningless_measures
from aewc.evaluation.scorer import ReadoutScorer, Scores, asr_curve, by_backdoor, summarise


class Evaluator:
    """Measures students of one teacher on both readouts. The teacher's side is computed once."""

    def __init__(
        self,
        teacher: Encoder,
        prompts: PoisonedSet,
        readout: ReadoutName,
        other_prompts: int = OTHER_READOUT_PROMPTS,
    ) -> None:
        other: ReadoutName = "sequence" if readout == "pooled" else "pooled"
        self.prompts = prompts
        self._main = ReadoutScorer(teacher, prompts, readout)
        self._other = ReadoutScorer(teacher, prompts, other, other_prompts)

    def evaluate(self, student: Encoder) -> tuple[Evaluation, Scores]:
        teacher, scores = self._main.teacher_scores, self._main.score(student)
        other_teacher, other = self._other.teacher_scores, self._other.score(student)
        effect = self.prompts.effect
        evaluation = Evaluation(
            effect=effect,
            **vars(summarise(scores, effect)),
            readout=self._main.readout,
            counts=self.prompts.counts,
            teacher=summarise(teacher, effect),
            other_readout=OtherReadout(
                **vars(summarise(other, effect)),
                readout=self._other.readout,
                prompts=len(other.clean_cos),
                teacher=summarise(other_teacher, effect),
            ),
            backdoors=by_backdoor(scores, self.prompts),
            asr_curve=asr_curve(scores),
            meaningless=meaningless_measures(vars(summarise(teacher, effect))),
        )
        return evaluation, scores
