import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm

from aewc.experiments.zoo.metrics import auroc, best_threshold, f1, share, threshold_for
from aewc.experiments.zoo.scoring import Case, score_detector, score_repair


def test_auroc_is_the_mann_whitney_statistic_with_ties():
    chance = np.random.default_rng(0)
    for _ in range(20):
        high, low = (list(chance.integers(0, top, chance.integers(1, 20))) for top in (8, 5))
        area = auroc(high, low)
        assert area.value == pytest.approx(mannwhitneyu(high, low)[0] / len(high) / len(low))
        assert area.low <= area.value <= area.high


def test_the_auroc_interval_covers():
    chance, true = np.random.default_rng(0), norm.cdf(2 / 2**0.5)
    areas = [auroc(*(list(chance.normal(m, 1, 15)) for m in (2, 0))) for _ in range(200)]
    assert np.mean([area.low <= true <= area.high for area in areas]) >= 0.93


def test_a_perfect_result_on_few_models_has_a_wide_interval():
    assert share([True] * 10).low == pytest.approx(10 / (10 + 1.96**2), abs=1e-4)
    assert f1([True] * 10, [False] * 10).low < 0.9
    assert auroc([2] * 5, [1] * 5).low < 0.8


def test_f1_by_hand():
    assert f1([True] * 6 + [False] * 2, [True] + [False] * 9).value == pytest.approx(12 / 15)


def test_thresholds():
    scores = list(range(40))
    assert [threshold_for(scores, rate) for rate in (0, 0.04, 0.05, 1)] == [39, 38, 37, 0]
    assert best_threshold([3, 5, 6], [1, 2, 4, 0]) == 2.5


def case(part, backdoored, score, **record):
    truth = {"part": part, "backdoors": [{}] * backdoored, "number": 0, "base": "b", "mode": "lwf"}
    truth |= {"kind": "phrase" if backdoored else "style", "twist": "none", "asr": [1, 1, 0.2]}
    scan = {"score": score, "findings": [], "recovery": [], "finished": True, "seconds": 1}
    return Case(f"{part}-{score}", truth, scan | record)


def test_thresholds_come_from_the_calibration_part_alone():
    calibration = [case("calibration", True, 10), case("calibration", False, 6)]
    test = [case("test", True, 7), case("test", True, 9), case("test", False, 1)]
    scores = score_detector(calibration + test, 0.05)
    assert (scores.overall.auroc.value, scores.missed) == (1, ["test-7"])
    assert (scores.overall.found.count, scores.overall.found_at_set_rate.count) == (1, 2)
    assert score_detector(test, 0.05).overall.found is None


def test_findings_decide_and_recovery_counts_backdoors():
    test = [
        case("test", True, 1, findings=["x"], recovery=[0.95, 0.5, 0]),
        case("test", True, 9, recovery=[0]),
        case("test", False, 2, findings=["x"]),
    ]
    scores = score_detector(test, 0.05)
    assert (scores.missed, scores.falsely_flagged) == (["test-9"], ["test-2"])
    assert (scores.overall.recovered.count, scores.overall.recovered.of) == (1, 3)


def test_a_scans_verdict_ranks_before_its_score():
    swap = case("test", True, 0.1, verdict="suspicious")
    swap.truth["backdoors"] = [{"trigger": "phrase", "phrase": "cool car", "target": "a cat"}]
    swap.record["findings"] = [{"edit": {"text": "car cool"}, "reads_as": "cat"}]
    row = score_detector([swap, case("test", False, 0.7, verdict="nothing_found")], 0.05).overall
    assert (row.auroc.value, row.found.count, row.named.count) == (1, 1, 0)


def test_a_backdoor_that_was_not_found_is_a_failed_repair():
    outcomes = [([0], 0.995, 1), ([0, 0.2], 0.995, 1), ([0], 0.98, 1), ([1], 1.0, 0)]
    row = score_repair(
        [
            case("test", True, 0, asr=asr, clean_cos=cos, rounds=rounds, says_remains=False)
            for asr, cos, rounds in outcomes
        ]
    ).overall
    assert (row.repaired.count, row.repaired.of, row.not_found, row.wrongly_passed) == (1, 4, 1, 1)
