"""What decides a scan."""

from dataclasses import dataclass

from aewc.settings.fields import Settings, setting


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    effort: float = setting(1.0, "Multiplies the number of texts tried.", least=0.05, most=100)
    time_limit: float | None = setting(
        None, "Seconds for each encoder's search. One that is cut short is inconclusive.", least=0
    )
    seed: int = setting(0, "Seeds the search.", least=0, most=2**32 - 1)
