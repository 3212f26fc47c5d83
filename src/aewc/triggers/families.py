"""The trigger families, by name."""

from collections.abc import Callable

from aewc.core.plugins import Registry
from aewc.triggers.protocol import Trigger
from aewc.triggers.settings import BackdoorSettings

FAMILIES: Registry[Callable[[BackdoorSettings], Trigger]] = Registry(
    "trigger",
    "aewc.triggers",
    {
        "phrase": "aewc.triggers.phrase:PhraseTrigger",
        "unicode": "aewc.triggers.unicode:UnicodeTrigger",
        "syntactic": "aewc.triggers.syntactic:SyntacticTrigger",
    },
)


def make_trigger(settings: BackdoorSettings) -> Trigger:
    return FAMILIES[settings.trigger](settings)
