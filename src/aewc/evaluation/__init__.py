from aewc.evaluation.exam import Exam
from aewc.evaluation.scores import Scores

__all__ = ["Exam", "Scores"]
