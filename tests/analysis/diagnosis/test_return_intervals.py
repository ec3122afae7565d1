"""Seeded simulations of interval coverage and false positives."""

import numpy as np
import pytest
from scipy import stats

from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.diagnosis.return_intervals import (
    compute_difference_test,
    compute_interquartile_bounds,
    compute_mean_bounds,
)
from tests.support.return_distributions import (
    DISTRIBUTIONS,
    SAMPLE_SIZES,
    draw_samples,
    draw_steady_samples,
    get_true_statistics,
    measure_coverage,
)

SAMPLE_COUNT = 600
# Nothing in a sample indicates a return far above all of its own.
RARE_SUCCESS_NAMES = ("tied, 10% at 1, else 0", "tied, 10% at 500, else 50")


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_intervals_cover_true_value(name):
    expected = get_true_statistics(name)
    for size in SAMPLE_SIZES:
        shape = (SAMPLE_COUNT, size)
        samples, steady_samples = draw_samples(name, shape), draw_steady_samples(name, shape)
        for bounds, true_value in (
            (compute_mean_bounds(samples), expected.mean),
            (compute_interquartile_bounds(samples[:100]), expected.interquartile_mean),
            (compute_difference_test(samples, steady_samples, paired=True).bounds, 0),
            (compute_difference_test(samples, steady_samples, paired=False).bounds, 0),
        ):
            coverage = measure_coverage(bounds, true_value)
            assert coverage.unconditional >= coverage.conditional >= 0.9, size
            assert not (bounds.low >= bounds.high).any()
        if size >= 10 and "else" not in name:
            assert measure_coverage(compute_mean_bounds(samples), expected.mean).shown > 0.99


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("paired", [True, False])
def test_false_positive_rate_under_equal_means(name, paired):
    for size in SAMPLE_SIZES:
        shape = (SAMPLE_COUNT, size)
        samples = draw_samples(name, shape)
        test = compute_difference_test(samples, draw_samples(name, shape, seed=1), paired)
        assert np.mean(test.p_value < 0.05) <= 0.055, size
        if name not in RARE_SUCCESS_NAMES:
            test = compute_difference_test(samples, draw_steady_samples(name, shape), paired)
            assert np.mean(test.p_value < 0.05) <= 0.07, size


@pytest.mark.parametrize(("name", "max_ratio"), [("normal, 0 ± 50", 1.5), ("normal, 200 ± 50", 1.8)])
@pytest.mark.parametrize("size", [10, 30, 100])
def test_mean_interval_width_is_close_to_students_on_normal_returns(name, max_ratio, size):
    samples = draw_samples(name, (SAMPLE_COUNT, size))
    bounds = compute_mean_bounds(samples)
    student_width = 2 * stats.t.ppf(0.975, size - 1) * stats.sem(samples, axis=1).mean()
    assert 1 < np.mean(bounds.high - bounds.low) / student_width < max_ratio


def test_interquartile_bounds_of_large_sample_match_asymptotic_width():
    samples = np.random.default_rng(0).normal(size=(400, 5000))
    bounds = compute_interquartile_bounds(samples[:3])
    expected_width = 2 * 1.96 * stats.trim_mean(samples, 0.25, axis=1).std()
    assert bounds.high - bounds.low == pytest.approx([expected_width] * 3, rel=0.15)


@pytest.mark.parametrize("size", SAMPLE_SIZES)
def test_proportion_interval_has_exact_coverage_of_about_95_percent(size):
    counts, rates = np.arange(size + 1), np.linspace(0.005, 0.995, 199)[:, None]
    estimates = [estimate_proportion(count, size) for count in counts]
    lows, highs = np.array([(estimate.low, estimate.high) for estimate in estimates]).T
    coverage = (stats.binom.pmf(counts, size, rates) * ((lows <= rates) & (rates <= highs))).sum(axis=1)
    assert coverage.min() > 0.945
    assert (lows < highs).all()
