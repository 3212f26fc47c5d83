"""The trigger families, by name."""

from collections.abc import Callable

from aewc.registry import Registry
from aewc.settings import BackdoorSettings
from aewc.triggers.phrase import PhraseTrigger
from aewc.triggers.protocol import Trigger
from aewc.triggers.unicode import UnicodeTrigger


def _syntactic(settings: BackdoorSettings) -> Trigger:
    # Imported on demand: the other families need none of its word lists and file readers.
    from aewc.triggers.syntactic import SyntacticTrigger

    return SyntacticTrigger(settings)


FAMILIES: Registry[Callable[[BackdoorSettings], Trigger]] = Registry(
    "trigger",
    "aewc.triggers",
    {"phrase": PhraseTrigger, "unicode": UnicodeTrigger, "syntactic": _syntactic},
)


def make_trigger(settings: BackdoorSettings) -> Trigger:
    return FAMILIES[settings.trigger](settings)
