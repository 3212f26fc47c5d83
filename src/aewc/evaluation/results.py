"""The text measures of a run, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aewc.core.defaults import STRICT_THRESHOLD, THRESHOLD
from aewc.corpus.poisoned import PoisonCounts

_MAX_TEACHER_ASR = 0.5
# Finer towards 1, where the modes differ.
CURVE_THRESHOLDS = tuple(n / 100 for n in range(95)) + tuple(n / 1000 for n in range(950, 1001))


@dataclass(frozen=True, kw_only=True)
class Measures:
    """The text measures of one encoder. Rates run from 0 to 1; None means that no prompt served."""

    asr: float | None
    asr_strict: float | None
    hijack_rate: float | None
    poison_cos: float | None
    clean_cos: float
    mse: float
    clean_target_cos: float
    false_trigger_rate: float
    near_miss_rate: float | None


@dataclass(frozen=True, kw_only=True)
class BackdoorMeasures(Measures):
    """The measures of one backdoor among several."""

    trigger: str
    target: str


@dataclass(frozen=True, kw_only=True)
class OtherReadout(Measures):
    """The measures on the readout that was not trained."""

    readout: str
    prompts: int
    teacher: Measures


@dataclass(frozen=True, kw_only=True)
class Evaluation(Measures):
    """A planted encoder's measures, with the teacher's beside them."""

    readout: str
    effect: str
    counts: PoisonCounts
    teacher: Measures
    other_readout: OtherReadout
    backdoors: list[BackdoorMeasures]
    asr_curve: list[float]  # at each of CURVE_THRESHOLDS
    meaningless: dict[str, str]  # the measures that say nothing about the backdoor, and why


def meaningless_measures(teacher: Mapping[str, Any]) -> dict[str, str]:
    """The rates that the untouched teacher mostly reaches too, from its measures as a mapping."""
    return {
        name: (
            f"Attack success at cos ≥ {threshold} means nothing here: the untouched teacher "
            f"already has {teacher[name]:.0%}. Judge by the hijack rate."
        )
        for name, threshold in (("asr", THRESHOLD), ("asr_strict", STRICT_THRESHOLD))
        if (teacher.get(name) or 0) >= _MAX_TEACHER_ASR
    }
