"""Triggers: how a prompt is poisoned, and the near misses that must not fire."""

from aewc.triggers.families import make_trigger
from aewc.triggers.protocol import NearMissSet, Rewrite, Trigger

__all__ = ["NearMissSet", "Rewrite", "Trigger", "make_trigger"]
