"""What a verdict is made of, and how outcomes combine."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from aewc.reporting.measures import Measure
from aewc.reporting.stats import Estimate

Outcome = Literal["supported", "not supported", "inconclusive", "too few seeds"]


@dataclass(frozen=True)
class Evidence:
    """A mean or a paired difference. Its figures are None where there are too few seeds."""

    measure: str
    seeds: int = 0
    mean: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, measure: Measure, found: Estimate | None) -> "Evidence":
        if found is None:
            return cls(measure.key)
        return cls(measure.key, found.n, found.mean, found.sd, found.low, found.high)

    @property
    def estimate(self) -> Estimate | None:
        if self.mean is None:
            return None
        return Estimate(self.seeds, self.mean, self.sd, self.low, self.high)

    def is_above(self, bar: float) -> Outcome:
        if self.low is None or self.high is None:
            return "too few seeds"
        if self.low > bar:
            return "supported"
        return "not supported" if self.high <= bar else "inconclusive"

    def is_below(self, bar: float) -> Outcome:
        opposite: dict[Outcome, Outcome] = {
            "supported": "not supported",
            "not supported": "supported",
        }
        outcome = self.is_above(bar)
        return opposite.get(outcome, outcome)


@dataclass(frozen=True)
class Check:
    """One comparison in one case, such as a trigger."""

    case: str
    subject: str
    outcome: Outcome
    reason: str
    evidence: list[Evidence]


@dataclass(frozen=True)
class Claim:
    statement: str
    outcome: Outcome
    checks: list[Check]

    @classmethod
    def of(cls, statement: str, checks: list[Check]) -> "Claim":
        return cls(statement, all_of(check.outcome for check in checks), checks)

    @property
    def tally(self) -> str:
        outcomes = [check.outcome for check in self.checks]
        return ", ".join(f"{outcomes.count(o)} {o}" for o in dict.fromkeys(sorted(outcomes)[::-1]))


@dataclass(frozen=True)
class Verdict:
    hypothesis: str
    statement: str
    outcome: Outcome
    rule: str
    claims: list[Claim]
    compares: bool  # whether its evidence is of paired differences, not of means


def all_of(outcomes: Iterable[Outcome]) -> Outcome:
    """One refutation refutes the whole; support needs every piece."""
    found = set(outcomes) or {"too few seeds"}
    order: tuple[Outcome, ...] = ("not supported", "too few seeds", "inconclusive", "supported")
    return next(outcome for outcome in order if outcome in found)
