"""The exact tests, against closed forms and a simulation of the null hypothesis."""

from math import comb

import numpy as np
import pytest

from rlvisitor.analysis.diagnosis.experiments.permutation_tests import (
    compute_binomial_p_value,
    compute_increase_p_value,
    compute_median_p_value,
    compute_rank_sum_p_value,
    compute_sign_flip_p_value,
    count_required_pairs,
)


def test_p_values_match_closed_forms():
    assert compute_rank_sum_p_value(np.zeros(6), np.ones(6)) == pytest.approx(1 / comb(12, 6))
    assert compute_rank_sum_p_value(np.array([1, 2, 4]), np.array([3, 5, 1e9])) == pytest.approx(2 / 20)
    assert compute_sign_flip_p_value(np.array([1, 1, 1, 1, -1, 0])) == pytest.approx(6 / 32)
    assert compute_increase_p_value(np.ones(9), np.ones(9)) == 1
    assert count_required_pairs(0.01) == 5


@pytest.mark.parametrize("seed_weight", [0, 5])
def test_false_positive_rate_of_heavy_tailed_pairs(seed_weight):
    rng = np.random.default_rng(0)
    samples = rng.lognormal(0, 2, (400, 2, 7)).round() + seed_weight * rng.lognormal(0, 2, (400, 1, 7))
    assert np.mean([compute_increase_p_value(*pair) <= 0.1 for pair in samples]) <= 0.1


def test_sign_test_keeps_its_significance_level():
    samples = np.random.default_rng(0).standard_cauchy((2000, 12))
    assert 0 < np.mean([compute_median_p_value(values, 0) <= 0.02 for values in samples]) <= 0.03
    assert compute_median_p_value(np.full(12, -200), -200) == 2**-12


def test_binomial_p_value():
    assert compute_binomial_p_value(np.array([True, False]), 0.05) == pytest.approx(1 - 0.95**2)
    assert compute_binomial_p_value(np.ones(3, bool), 0.05) == pytest.approx(0.05**3)
