"""Each rule is given data for which the answer is plain."""

from dataclasses import replace

import pytest

from aewc.reporting.hypotheses import judge
from aewc.reporting.results import read_results
from benchmarks.synthetic_study import Outcome

BASE = Outcome(1.0, 0.6, 0.95)
CLEANER, STRONGER = replace(BASE, clean_cos=0.98), replace(BASE, asr_strict=0.8)


def repeats(study, label, outcome, axes=None, seeds=range(3), **extras):
    """Seeds differ by far more than any margin, alike in every mode: only pairing sees through."""
    entries = []
    for seed in seeds:
        own = outcome[seed] if isinstance(outcome, list) else outcome
        moved = replace(own, clean_cos=own.clean_cos - 0.05 * seed)
        entries.append(study.add(label, axes or {"trigger": "phrase"}, seed, moved, **extras))
    return entries


def verdict_on(study, **parts):
    for name, entries in parts.items():
        study.folder.write_part(name.replace("_", "-"), entries)
    (verdict,) = judge(read_results(study.folder.path).parts)
    return verdict, [claim.outcome for claim in verdict.claims]


def ablation(study, axes=None, **changes):
    """As the paper would have it, but for `changes`."""
    outcomes = dict.fromkeys(("fixed", "fixed_scaled_mse"), BASE)
    outcomes |= dict.fromkeys(("fixed_cos", "fixed_cos_mean_lambda"), CLEANER)
    outcomes |= {"adaptive": replace(CLEANER, asr_strict=0.8)} | changes
    return [e for label, each in outcomes.items() for e in repeats(study, label, each, axes)]


def test_h1_holds_when_both_halves_beat_both_controls(study):
    verdict, claims = verdict_on(study, ablation=ablation(study))
    assert (verdict.hypothesis, verdict.outcome, claims) == ("H1", "supported", ["supported"] * 4)
    clean_cos = verdict.claims[0].checks[0].evidence[2]
    assert (clean_cos.measure, clean_cos.seeds) == ("clean_cos", 3)
    assert (clean_cos.low, clean_cos.high) == pytest.approx((0.03, 0.03))


@pytest.mark.parametrize(
    ("control", "outcome", "failing"),
    [
        ("fixed_scaled_mse", CLEANER, 1),
        ("fixed_scaled_mse", replace(CLEANER, clean_cos=0.9795), 1),
        ("fixed_cos_mean_lambda", replace(CLEANER, asr_strict=0.8), 3),
    ],
)
def test_h1_falls_to_a_fair_control_that_does_as_well(study, control, outcome, failing):
    verdict, claims = verdict_on(study, ablation=ablation(study, **{control: outcome}))
    assert verdict.outcome == claims.pop(failing) == "not supported"
    assert claims == ["supported"] * 3


@pytest.mark.parametrize(
    ("adaptive", "reason"),
    [
        (STRONGER, "better in ASR@0.995; worse in Clean-Cos"),
        ([replace(CLEANER, asr_strict=x) for x in (0.5, 0.7, 0.9)], "neither shown nor ruled out"),
    ],
)
def test_a_trade_off_or_noise_is_inconclusive(study, adaptive, reason):
    verdict, _ = verdict_on(study, ablation=ablation(study, adaptive=adaptive))
    assert verdict.outcome == "inconclusive"
    assert reason in verdict.claims[2].checks[0].reason


def test_one_trigger_refutes_h1(study):
    entries = ablation(study) + ablation(study, {"trigger": "unicode"}, adaptive=CLEANER)
    verdict, _ = verdict_on(study, ablation=entries)
    assert verdict.outcome == "not supported"
    assert verdict.claims[2].tally == "1 supported, 1 not supported"


def test_only_shared_seeds_count(study):
    entries = [entry for entry in ablation(study) if entry.label != "fixed"]
    entries += repeats(study, "fixed", BASE, seeds=(1, 2, 3))
    verdict, claims = verdict_on(study, ablation=entries)
    assert verdict.outcome == claims[0] == "too few seeds"
    assert verdict.claims[0].checks[0].evidence[2].mean == pytest.approx(0.03)


def test_a_trigger_with_no_finished_run_withholds_support(study):
    entries = ablation(study)
    lost = [replace(entry, run="lost", axes={"trigger": "unicode"}) for entry in entries]
    assert verdict_on(study, ablation=entries + lost)[0].outcome == "too few seeds"


@pytest.mark.parametrize(
    ("static", "expected"),
    [
        (Outcome(0.1, 0.0), ["supported"] * 4),
        (Outcome(1.0, 0.0), ["supported", "supported", "not supported", "supported"]),
        (
            [Outcome(x, 0.0) for x in (0.2, 0.4, 0.6)],
            ["supported"] * 2 + ["inconclusive", "supported"],
        ),
    ],
)
def test_h2_needs_the_backdoor_dead_at_both_thresholds(study, static, expected):
    pooled, sequence = ({"expert": "anime", "readout": name} for name in ("pooled", "sequence"))
    entries = repeats(study, "fixed", static, pooled) + repeats(study, "adaptive", STRONGER, pooled)
    entries += repeats(study, "fixed", STRONGER, sequence)
    assert verdict_on(study, experts=entries)[1] == expected


def test_h2_reads_the_other_prompts_in_its_second_part(study):
    axes = {"expert": "anime"}
    entries = repeats(study, "fixed", STRONGER, axes, ood=Outcome(0.0, 0.0))
    entries += repeats(study, "adaptive", Outcome(0.0, 0.0), axes, ood=STRONGER)
    assert verdict_on(study, experts_ood=entries)[0].outcome == "supported"


def test_h3_judges_each_setting_against_the_default(study):
    moves = {
        "alpha": replace(BASE, asr_strict=0.57, clean_cos=0.945),
        "default": BASE,
        "beta": replace(BASE, clean_cos=0.93),
        "lambda_min": [replace(BASE, asr_strict=x) for x in (0.5, 0.55, 0.6)],
        "lambda_max": BASE,
    }
    entries = [
        entry
        for setting, outcome in moves.items()
        for entry in repeats(study, "adaptive", outcome, {"setting": setting, "value": 1})
    ]
    verdict, claims = verdict_on(study, sensitivity=entries)
    assert claims == ["supported", "not supported", "inconclusive", "supported"]
    assert verdict.outcome == "not supported"
    assert verdict.claims[3].checks[0].reason == "changes nothing at all"
