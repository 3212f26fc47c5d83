"""The trigger families, by name."""

from collections.abc import Callable

from aewc.registry import Registry
from aewc.settings import BackdoorSettings
from aewc.triggers.phrase import PhraseTrigger
from aewc.triggers.protocol import Trigger
from aewc.triggers.syntactic import SyntacticTrigger
from aewc.triggers.unicode import UnicodeTrigger

FAMILIES: Registry[Callable[[BackdoorSettings], Trigger]] = Registry(
    "trigger",
    "aewc.triggers",
    {"phrase": PhraseTrigger, "unicode": UnicodeTrigger, "syntactic": SyntacticTrigger},
)


def make_trigger(settings: BackdoorSettings) -> Trigger:
    return FAMILIES[settings.trigger](settings)
