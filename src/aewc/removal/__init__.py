"""Unlearning backdoors while the rest of an encoder is held."""

from aewc.removal.cleansing import Cleansed, Unlearned, cleanse
from aewc.removal.culprits import Culprit

__all__ = ["Cleansed", "Culprit", "Unlearned", "cleanse"]
