"""The settings that a user gives to a detector."""

from dataclasses import dataclass

from aewc.core.settings import Settings, setting
from aewc.detectors.config import CONFIG


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    """The settings of a detector."""

    effort: float = setting(
        1.0, "Multiplies the number of texts tried.", min_value=0.05, max_value=100
    )
    time_limit: float | None = setting(
        None,
        "Seconds for each encoder's search. One that is cut short is inconclusive.",
        min_value=0,
    )
    least_score: float = setting(
        CONFIG.sure_score,
        "The share of a prompt that text must erase to be a finding.",
        min_value=0,
        max_value=1,
    )
    seed: int = setting(0, "Seeds the search.", min_value=0, max_value=2**32 - 1)
