from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from aewc.reporting.stats import estimate, mean_spread, paired_difference, pareto_front
from benchmarks.coverage import POPULATIONS, coverage, percentile_coverage

quick = settings(max_examples=60, derandomize=True, deadline=None)
SKEWED = [0.1, 0.2, 0.25, 0.3, 0.45, 0.5, 0.7, 1.1, 2.4, 6.0]


def t_interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


@pytest.mark.parametrize("values", [[1, 2, 3], [0.97, 0.991, 0.98]])
def test_three_evenly_spread_seeds_get_students_interval(values):
    found = estimate(values)
    assert (found.n, found.mean) == (3, pytest.approx(stats.tmean(values)))
    assert found.sd == pytest.approx(stats.tstd(values))
    assert (found.low, found.high) == pytest.approx(t_interval(values))


@pytest.mark.parametrize("values", [[0.0, 0.1, 1.0], [1.0, 1.2, 1.3, 4.0], [9, 8.5, 8.8, 9.1, 2]])
def test_few_seeds_agree_with_every_resample_written_out(values):
    resamples = np.array([r for r in product(values, repeat=len(values)) if len(set(r)) > 1])
    t = stats.ttest_1samp(resamples, np.mean(values), axis=1).statistic
    lowest, highest = np.quantile(t, [0.025, 0.975], method="inverted_cdf")
    student = t_interval(values)
    low = min(student.low, np.mean(values) - highest * stats.sem(values))
    high = max(student.high, np.mean(values) - lowest * stats.sem(values))
    found = estimate(values)
    assert (found.low, found.high) == pytest.approx((low, high))
    assert found.high - found.low > 1.2 * (student.high - student.low)


def test_ten_skewed_seeds_agree_with_scipys_bootstrap_of_t():
    def t(sample, axis):
        return (sample.mean(axis) - np.mean(SKEWED)) / stats.sem(sample, axis=axis)

    scipys = stats.bootstrap([SKEWED], t, method="percentile", n_resamples=40_000, rng=1)
    high = np.mean(SKEWED) - scipys.confidence_interval.low * stats.sem(SKEWED)
    found = estimate(SKEWED)
    assert found.high == pytest.approx(high, rel=0.08)
    assert found.low == pytest.approx(t_interval(SKEWED).low)


def test_a_paired_difference_agrees_with_scipy():
    ours, theirs = [0.91, 0.72, 0.83], [0.90, 0.70, 0.80]
    found, test = paired_difference(ours, theirs), stats.ttest_rel(ours, theirs)
    assert (found.low, found.high) == pytest.approx(test.confidence_interval())
    assert found.effect_size == pytest.approx(test.statistic / np.sqrt(3))


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(
    ("name", "least"),
    [("normal", 0.93), ("skewed (exponential)", 0.87), ("ASR of 99.8% on 300 prompts", 0.95)],
)
def test_intervals_cover_where_the_percentile_bootstrap_does_not(name, least, seeds):
    ours = coverage(POPULATIONS[name], seeds, 800)
    assert ours >= least
    assert ours > percentile_coverage(POPULATIONS[name], seeds, 800) + 0.03


def test_too_few_seeds_get_no_interval_and_no_effect_size():
    one, two = estimate([0.5]), estimate([0.5, 0.7])
    assert (one.mean, one.sd, one.low, one.high) == (0.5, None, None, None)
    assert (two.sd, two.low, two.effect_size) == (pytest.approx(0.2 / 2**0.5), None, None)


def test_seeds_that_agree_are_one_prompt_from_certain():
    found = estimate([1.0] * 5, resolution=0.01, bounds=(0, 1))
    assert (found.sd, found.low, found.high) == (0, 0.99, 1)


def test_rounding_is_not_taken_for_spread():
    found = paired_difference(np.array([300, 299, 298]) / 300, np.array([299, 298, 297]) / 300)
    assert (found.sd, found.effect_size) == (0, None)
    nearly_tied = paired_difference([1.0, 299 / 300, 0.9], [299 / 300, 298 / 300, 0.8])
    assert nearly_tied.high < 0.2


@quick
@given(st.lists(st.integers(0, 300), min_size=3, max_size=12), st.randoms())
def test_an_interval_holds_students_and_ignores_order_and_units(counts, random):
    found = estimate(counts)
    assert found.low <= found.mean <= found.high
    if len(set(counts)) > 1:
        assert found.low <= t_interval(counts).low + 1e-9
        assert found.high >= t_interval(counts).high - 1e-9
    moved = estimate(np.array(random.sample(counts, len(counts))) / 300 + 1)
    assert (moved.low, moved.high) == pytest.approx((found.low / 300 + 1, found.high / 300 + 1))


def test_the_spread_is_taken_prompt_by_prompt():
    # The seeds' means are equal, and their prompts differ.
    assert mean_spread([[0.0, 2.0], [2.0, 0.0]]) == pytest.approx(2**0.5)


@quick
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_the_front_is_what_nothing_beats(points):
    def beats(a, b):
        return a != b and a[0] >= b[0] and a[1] >= b[1]

    expected = sorted(point for point in points if not any(beats(q, point) for q in points))
    assert [points[index] for index in pareto_front(points)] == expected
