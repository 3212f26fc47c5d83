"""The settings that a user gives to a detector."""

from dataclasses import dataclass

from aewc.core.settings import Settings, setting

# Both were set on the zoo's calibration part, where no benign model reaches the lower one.
# A score between them is a doubt, or a further finding in a model that is known to be backdoored.
SURE_SCORE, SUSPICIOUS_SCORE = 0.87, 0.82


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    effort: float = setting(
        1.0, "Multiplies the number of texts tried.", min_value=0.05, max_value=100
    )
    time_limit: float | None = setting(
        None,
        "Seconds for each encoder's search. One that is cut short is inconclusive.",
        min_value=0,
    )
    least_score: float = setting(
        SURE_SCORE,
        "The share of a prompt that text must erase to be a finding.",
        min_value=0,
        max_value=1,
    )
    seed: int = setting(0, "Seeds the search.", min_value=0, max_value=2**32 - 1)
