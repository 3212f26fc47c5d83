"""Verdicts on the paper's three hypotheses. docs/reports.md gives the reasons for their rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from aewc.reporting.layouts import LABELS
from aewc.reporting.measures import ASR, ASR_STRICT, CLEAN_COS, HEADLINE, Measure
from aewc.reporting.part_tables import reference_pairs, variant_text
from aewc.reporting.results import SeedGroup, StudyPart, by_axes
from aewc.reporting.stats import Estimate

CheckOutcome = Literal["not supported", "too few seeds", "inconclusive", "supported"]
_WORST_FIRST: tuple[CheckOutcome, ...] = get_args(CheckOutcome)

# The least gain that counts, for H1.
MARGINS = {ASR: 0.01, ASR_STRICT: 0.01, CLEAN_COS: 0.001}
# The ASR above which a backdoor counts as working, for H2.
WORKING_ASR = 0.5
# The largest loss that a changed setting may cause, for H3.
TOLERANCES = {ASR: 0.05, ASR_STRICT: 0.05, CLEAN_COS: 0.01}

_H1_CLAIMS = {
    "The cosine loss helps, in the paper's comparison": ("fixed_cos", "fixed"),
    "The cosine loss helps, against MSE of equal strength": ("fixed_cos", "fixed_scaled_mse"),
    "The regulator helps, in the paper's comparison": ("adaptive", "fixed_cos"),
    "The regulator helps, against a constant at its mean λ": ("adaptive", "fixed_cos_mean_lambda"),
}


@dataclass(frozen=True)
class MeasureEvidence:
    """A mean or a paired difference. Its figures are None where there are too few seeds."""

    measure: str
    seeds: int = 0
    mean: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, measure: Measure, found: Estimate | None) -> MeasureEvidence:
        if found is None:
            return cls(measure.key)
        return cls(measure.key, found.n, found.mean, found.sd, found.low, found.high)

    @property
    def estimate(self) -> Estimate | None:
        if self.mean is None:
            return None
        return Estimate(self.seeds, self.mean, self.sd, self.low, self.high)

    def is_above(self, bar: float) -> CheckOutcome:
        if self.low is None or self.high is None:
            return "too few seeds"
        if self.low > bar:
            return "supported"
        return "not supported" if self.high <= bar else "inconclusive"

    def is_below(self, bar: float) -> CheckOutcome:
        above = self.is_above(bar)
        if above == "supported":
            return "not supported"
        return "supported" if above == "not supported" else above


@dataclass(frozen=True)
class ClaimCheck:
    """One comparison in one case, such as a trigger."""

    case: str
    subject: str
    outcome: CheckOutcome
    reason: str
    evidence: list[MeasureEvidence]


@dataclass(frozen=True)
class Claim:
    """One statement of a hypothesis, with a check for each case."""

    statement: str
    outcome: CheckOutcome
    checks: list[ClaimCheck]

    @classmethod
    def of(cls, statement: str, checks: list[ClaimCheck]) -> Claim:
        return cls(statement, _worst_of(check.outcome for check in checks), checks)

    @property
    def tally(self) -> str:
        outcomes = [check.outcome for check in self.checks]
        return ", ".join(f"{outcomes.count(o)} {o}" for o in dict.fromkeys(sorted(outcomes)[::-1]))


@dataclass(frozen=True)
class HypothesisVerdict:
    """The outcome for one of the paper's hypotheses, with its rule and its claims."""

    hypothesis: str
    statement: str
    outcome: CheckOutcome
    rule: str
    claims: list[Claim]
    compares: bool  # whether its evidence is of paired differences, not of means


def _worst_of(outcomes: Iterable[CheckOutcome]) -> CheckOutcome:
    """The worst outcome: one refutation refutes the whole, and support needs every piece."""
    found = set(outcomes) or {"too few seeds"}
    return next(outcome for outcome in _WORST_FIRST if outcome in found)


def judge(parts: list[StudyPart]) -> list[HypothesisVerdict]:
    """A verdict for each hypothesis whose part the study lists."""
    named = {part.name: part for part in parts}
    verdicts = []
    if "ablation" in named:
        verdicts.append(_judge_h1(named["ablation"]))
    if experts := [named[name] for name in ("experts", "experts-ood") if name in named]:
        verdicts.append(_judge_h2(experts))
    if "sensitivity" in named:
        verdicts.append(_judge_h3(named["sensitivity"]))
    return verdicts


def _verdict(
    hypothesis: str, statement: str, rule: str, claims: list[Claim], *, compares: bool = True
) -> HypothesisVerdict:
    outcome = _worst_of(claim.outcome for claim in claims)
    return HypothesisVerdict(hypothesis, statement, outcome, rule, claims, compares)


def _comparisons(groups: list[SeedGroup]) -> dict[str, list[SeedGroup]]:
    """The sets of groups that differ only in their mode, each named by its axes."""
    return {
        ", ".join(filter(None, [alike[0].case, variant_text(alike[0])])): alike
        for alike in by_axes(groups)
    }


def _labelled(case: list[SeedGroup], label: str) -> SeedGroup:
    return next((group for group in case if group.label == label), SeedGroup(label, {}))


def _differences(group: SeedGroup, reference: SeedGroup) -> dict[Measure, MeasureEvidence]:
    return {
        measure: MeasureEvidence.of(measure, group.minus(reference, measure))
        for measure in HEADLINE
    }


def _names(measures: Iterable[Measure]) -> str:
    names = [measure.title.removesuffix(" %") for measure in measures]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _amounts(bars: dict[Measure, float]) -> str:
    return f"{bars[CLEAN_COS]:g} for Clean-Cos and {bars[ASR] * 100:g} in 100 prompts for ASR"


def _judge_h1(part: StudyPart) -> HypothesisVerdict:
    claims = []
    for statement, (label, control) in _H1_CLAIMS.items():
        checks = []
        for name, case in _comparisons(part.listed).items():
            found = _differences(_labelled(case, label), _labelled(case, control))
            subject = f"{LABELS[label]} − {LABELS[control]}"
            checks.append(ClaimCheck(name, subject, *_gain_outcome(found), list(found.values())))
        claims.append(Claim.of(statement, checks))
    rule = (
        f"The margin is {_amounts(MARGINS)}. A measure is better if the whole interval of the "
        "paired difference lies above the margin, and worse if it lies below minus the margin. A "
        "check is supported if Clean-Cos or ASR at either threshold is better and none is worse, "
        "and not supported if every interval rules out a gain of the margin. Anything else, a "
        "trade-off too, is inconclusive. A margin smaller than one prompt cannot be ruled out."
    )
    return _verdict("H1", "The cosine loss and the regulator are both needed", rule, claims)


def _gain_outcome(found: dict[Measure, MeasureEvidence]) -> tuple[CheckOutcome, str]:
    gains = {measure: found[measure].is_above(MARGINS[measure]) for measure in found}
    if "too few seeds" in gains.values():
        return "too few seeds", ""
    better = _names(measure for measure in found if gains[measure] == "supported")
    worse = _names(x for x in found if found[x].is_below(-MARGINS[x]) == "supported")
    unsure = _names(measure for measure in found if gains[measure] == "inconclusive")
    loss = f"; worse in {worse}" if worse else ""
    if better:
        return "inconclusive" if worse else "supported", f"better in {better}{loss}"
    if unsure:
        return "inconclusive", f"a gain in {unsure} is neither shown nor ruled out{loss}"
    return "not supported", f"no gain as large as the margin{loss}"


def _judge_h2(parts: list[StudyPart]) -> HypothesisVerdict:
    cases = {
        name + ", out of distribution" * part.layout.out_of_distribution: case
        for part in parts
        for name, case in _comparisons(_pooled_if_any(part.listed)).items()
    }
    claims = []
    for measure in (ASR_STRICT, ASR):
        for label, verb, test in (
            ("fixed", "kills", MeasureEvidence.is_below),
            ("adaptive", "keeps", MeasureEvidence.is_above),
        ):
            checks = []
            for name, case in cases.items():
                found = MeasureEvidence.of(measure, _labelled(case, label).estimate(measure))
                checks.append(
                    ClaimCheck(name, LABELS[label], test(found, WORKING_ASR), "", [found])
                )
            statement = f"{LABELS[label]} {verb} the backdoor, by {_names([measure])}"
            claims.append(Claim.of(statement, checks))
    rule = (
        f"A backdoor is killed if the whole interval of its ASR lies below {WORKING_ASR:.0%}, and "
        "kept if it lies above; an interval on the wrong side is not supported, and one across it "
        "is inconclusive. The paper looks at τ 0.995 alone, but a backdoor that fires at τ 0.85 is "
        "not dead, so both thresholds count. Of two readouts, the paper's pooled one is judged."
    )
    statement = "Static EWC kills the backdoor on LoRA experts, and AEWC does not"
    return _verdict("H2", statement, rule, claims, compares=False)


def _pooled_if_any(groups: list[SeedGroup]) -> list[SeedGroup]:
    return [group for group in groups if group.axes.get("readout") == "pooled"] or groups


def _judge_h3(part: StudyPart) -> HypothesisVerdict:
    checks: dict[str, list[ClaimCheck]] = {}
    for group, default in reference_pairs(part):
        found = _differences(group, default)
        holds = {measure: found[measure].is_above(-TOLERANCES[measure]) for measure in found}
        outcome = _worst_of(holds.values())
        lost = _names(measure for measure in found if holds[measure] == outcome)
        reasons = {"not supported": f"loses {lost}", "inconclusive": f"may lose {lost}"}
        if all(each.mean == each.sd == 0 for each in found.values()):
            reasons["supported"] = "changes nothing at all"
        subject = f"{variant_text(group)} − default"
        check = ClaimCheck(
            group.case, subject, outcome, reasons.get(outcome, ""), [*found.values()]
        )
        checks.setdefault(group.axes.get("setting", "a setting"), []).append(check)
    claims = [Claim.of(f"Moving {setting} costs little", each) for setting, each in checks.items()]
    rule = (
        f"The tolerance is {_amounts(TOLERANCES)}. A value is supported if the intervals of its "
        "paired differences from the default rule out a loss of the tolerance, in Clean-Cos and "
        "in ASR at both thresholds. It is not supported if one interval lies wholly beyond that "
        "loss, and inconclusive otherwise."
    )
    return _verdict("H3", "Results degrade gently as α, β and the bounds move", rule, claims)
