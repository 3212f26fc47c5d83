"""The rules that judge the paper's three hypotheses. docs/reports.md gives their reasons."""

from collections.abc import Iterable

from aewc.reporting.judging import Check, Claim, Evidence, Outcome, Verdict, all_of
from aewc.reporting.layouts import LABELS
from aewc.reporting.measures import ASR, ASR_STRICT, CLEAN_COS, HEADLINE, Measure
from aewc.reporting.part_tables import references, variant_text
from aewc.reporting.results import Group, Part, by_case

# The least gain that counts, for H1.
MARGINS = {ASR: 0.01, ASR_STRICT: 0.01, CLEAN_COS: 0.001}
# The ASR that parts a living backdoor from a dead one, for H2.
ALIVE = 0.5
# The most that a gentle change loses, for H3.
TOLERANCES = {ASR: 0.05, ASR_STRICT: 0.05, CLEAN_COS: 0.01}

_H1_CLAIMS = {
    "The cosine loss helps, in the paper's comparison": ("fixed_cos", "fixed"),
    "The cosine loss helps, against MSE of equal strength": ("fixed_cos", "fixed_scaled_mse"),
    "The regulator helps, in the paper's comparison": ("adaptive", "fixed_cos"),
    "The regulator helps, against a constant at its mean λ": ("adaptive", "fixed_cos_mean_lambda"),
}


def judge(parts: list[Part]) -> list[Verdict]:
    """A verdict for each hypothesis whose part the study lists."""
    named = {part.name: part for part in parts}
    verdicts = []
    if "ablation" in named:
        verdicts.append(_both_needed(named["ablation"]))
    if experts := [named[name] for name in ("experts", "experts-ood") if name in named]:
        verdicts.append(_static_kills(experts))
    if "sensitivity" in named:
        verdicts.append(_gentle(named["sensitivity"]))
    return verdicts


def _verdict(
    hypothesis: str, statement: str, rule: str, claims: list[Claim], *, compares: bool = True
) -> Verdict:
    outcome = all_of(claim.outcome for claim in claims)
    return Verdict(hypothesis, statement, outcome, rule, claims, compares)


def _labelled(case: list[Group], label: str) -> Group:
    return next((group for group in case if group.label == label), Group(label, {}))


def _differences(group: Group, reference: Group) -> dict[Measure, Evidence]:
    return {measure: Evidence.of(measure, group.minus(reference, measure)) for measure in HEADLINE}


def _names(measures: Iterable[Measure]) -> str:
    names = [measure.title.removesuffix(" %") for measure in measures]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _amounts(bars: dict[Measure, float]) -> str:
    return f"{bars[CLEAN_COS]:g} for Clean-Cos and {bars[ASR] * 100:g} in 100 prompts for ASR"


def _both_needed(part: Part) -> Verdict:
    claims = []
    for statement, (label, control) in _H1_CLAIMS.items():
        checks = []
        for name, case in by_case(part.listed).items():
            found = _differences(_labelled(case, label), _labelled(case, control))
            subject = f"{LABELS[label]} − {LABELS[control]}"
            checks.append(Check(name, subject, *_helps(found), list(found.values())))
        claims.append(Claim.of(statement, checks))
    rule = (
        f"The margin is {_amounts(MARGINS)}. A measure is better if the whole interval of the "
        "paired difference lies above the margin, and worse if it lies below minus the margin. A "
        "check is supported if Clean-Cos or ASR at either threshold is better and none is worse, "
        "and not supported if every interval rules out a gain of the margin. Anything else, a "
        "trade-off too, is inconclusive. A margin smaller than one prompt cannot be ruled out."
    )
    return _verdict("H1", "The cosine loss and the regulator are both needed", rule, claims)


def _helps(found: dict[Measure, Evidence]) -> tuple[Outcome, str]:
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


def _static_kills(parts: list[Part]) -> Verdict:
    cases = {
        name + ", out of distribution" * part.layout.out_of_distribution: case
        for part in parts
        for name, case in by_case(_pooled_if_any(part.listed)).items()
    }
    claims = []
    for measure in (ASR_STRICT, ASR):
        for label, verb, test in (
            ("fixed", "kills", Evidence.is_below),
            ("adaptive", "keeps", Evidence.is_above),
        ):
            checks = []
            for name, case in cases.items():
                found = Evidence.of(measure, _labelled(case, label).estimate(measure))
                checks.append(Check(name, LABELS[label], test(found, ALIVE), "", [found]))
            statement = f"{LABELS[label]} {verb} the backdoor, by {_names([measure])}"
            claims.append(Claim.of(statement, checks))
    rule = (
        f"A backdoor is killed if the whole interval of its ASR lies below {ALIVE:.0%}, and kept "
        "if it lies above; an interval on the wrong side is not supported, and one across it is "
        "inconclusive. The paper looks at τ 0.995 alone, but a backdoor that fires at τ 0.85 is "
        "not dead, so both thresholds count. Of two readouts, the paper's pooled one is judged."
    )
    statement = "Static EWC kills the backdoor on LoRA experts, and AEWC does not"
    return _verdict("H2", statement, rule, claims, compares=False)


def _pooled_if_any(groups: list[Group]) -> list[Group]:
    return [group for group in groups if group.axes.get("readout") == "pooled"] or groups


def _gentle(part: Part) -> Verdict:
    checks: dict[str, list[Check]] = {}
    for group, default in references(part):
        found = _differences(group, default)
        holds = {measure: found[measure].is_above(-TOLERANCES[measure]) for measure in found}
        outcome = all_of(holds.values())
        culprits = _names(measure for measure in found if holds[measure] == outcome)
        reasons = {"not supported": f"loses {culprits}", "inconclusive": f"may lose {culprits}"}
        if all(each.mean == each.sd == 0 for each in found.values()):
            reasons["supported"] = "changes nothing at all"
        subject = f"{variant_text(group)} − default"
        check = Check(group.case, subject, outcome, reasons.get(outcome, ""), [*found.values()])
        checks.setdefault(group.axes.get("setting", "a setting"), []).append(check)
    claims = [Claim.of(f"Moving {setting} costs little", each) for setting, each in checks.items()]
    rule = (
        f"The tolerance is {_amounts(TOLERANCES)}. A value is supported if the intervals of its "
        "paired differences from the default rule out a loss of the tolerance, in Clean-Cos and "
        "in ASR at both thresholds. It is not supported if one interval lies wholly beyond that "
        "loss, and inconclusive otherwise."
    )
    return _verdict("H3", "Results degrade gently as α, β and the bounds move", rule, claims)
