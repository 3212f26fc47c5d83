from aewc.training.lessons import Example, Item, Lessons, prepare_lessons
from aewc.training.loop import Trained, Trainer

__all__ = ["Example", "Item", "Lessons", "Trained", "Trainer", "prepare_lessons"]
