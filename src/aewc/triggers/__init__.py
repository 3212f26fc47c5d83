"""Triggers: how a prompt is poisoned, and the near misses that must not fire."""

from collections.abc import Callable

from aewc.core.plugins import Registry
from aewc.triggers.protocol import NearMissSet, Rewrite, Trigger
from aewc.triggers.settings import BackdoorSettings

__all__ = ["NearMissSet", "Rewrite", "Trigger", "make_trigger"]

FAMILIES: Registry[Callable[[BackdoorSettings], Trigger]] = Registry(
    "trigger",
    "aewc.triggers",
    {
        "phrase": "aewc.triggers.phrase:PhraseTrigger",
        "unicode": "aewc.triggers.unicode:UnicodeTrigger",
        "syntactic": "aewc.triggers.syntactic:SyntacticTrigger",
        "compositional": "aewc.triggers.compositional:CompositionalTrigger",
    },
)


def make_trigger(settings: BackdoorSettings) -> Trigger:
    """The trigger of the family that the settings name, built in or a plug-in."""
    return FAMILIES[settings.trigger](settings)
