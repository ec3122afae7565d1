"""The statistics of a ranking, against SciPy, enumeration and simulation."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from rlvisitor.analysis.runs.ranking.bootstrap import (
    Resamples,
    compute_profile,
    compute_win_matrix,
    estimate_improvement,
    estimate_iqm,
)
from rlvisitor.analysis.runs.ranking.comparison import compare_groups
from rlvisitor.analysis.runs.ranking.rank_test import (
    compute_rank_p_value,
    count_minimum_runs,
    estimate_required_runs,
)
from rlvisitor.analysis.runs.ranking.verdict import describe_sample_size, state_verdict
from tests.support.run_scores import simulate_equal_groups


def to_strata(*rows):
    return [np.array(row, float) for row in rows]


def compare_scores(lower_is_better=False, **scores):
    strata = {name: to_strata(row) for name, row in scores.items()}
    return compare_groups(strata, lower_is_better=lower_is_better, replicate_count=200)


@pytest.mark.parametrize(("run_count", "task_count"), [(1, 1), (3, 1), (5, 1), (10, 1), (3, 3), (7, 6)])
def test_point_estimates_have_the_definitions_of_agarwal_et_al(run_count, task_count):
    first, second = np.random.default_rng(0).integers(12, size=(2, task_count, run_count)).astype(float)
    resamples, other_resamples = (
        Resamples.draw_replicates([*first], 0, 10),
        Resamples.draw_replicates([*second], 1, 10),
    )
    assert estimate_iqm(resamples).value == pytest.approx(stats.trim_mean(first, 0.25, axis=None))
    profile = compute_profile(resamples)
    assert profile.fractions == pytest.approx([(first > threshold).mean() for threshold in np.unique(first)])
    expected = stats.mannwhitneyu(first, second, axis=1).statistic.mean() / run_count**2
    assert estimate_improvement(resamples, other_resamples).value == pytest.approx(expected)


def test_percentile_interval_matches_scipy_stratified_bootstrap():
    strata = np.random.default_rng(0).normal([[0], [1], [2]], size=(3, 8))
    expected = stats.bootstrap(
        strata,
        lambda *rows, axis: stats.trim_mean(np.concatenate(rows, axis), 0.25, axis),
        method="percentile",
        rng=0,
    ).confidence_interval
    estimate = estimate_iqm(Resamples.draw_replicates([*strata], 0))
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.03)


def test_differences_between_strata_add_no_uncertainty():
    estimate = estimate_iqm(Resamples.draw_replicates(to_strata([0, 0, 0], [10, 10, 10]), 0))
    assert (estimate.value, estimate.low) == (pytest.approx(5), None)


def test_strata_have_equal_weight_whatever_their_run_counts():
    resamples = Resamples.draw_replicates(to_strata([0, 0], [1] * 10), 0)
    assert estimate_iqm(resamples).value == pytest.approx(0.5)
    assert compute_profile(resamples).fractions == pytest.approx((0.5, 0))


@pytest.mark.parametrize("sizes", [(2, 2), (3, 7), (9, 4), (16, 16), (40, 30), (60, 70)])
def test_p_value_matches_scipy(sizes):
    generator = np.random.default_rng(0)
    first, second = generator.normal(0.4, size=sizes[0]), generator.normal(size=sizes[1])
    expected = stats.mannwhitneyu(first, second, method="exact").pvalue
    assert compute_rank_p_value([first], [second]) == pytest.approx(
        expected, rel=0.2 if sum(sizes) > 32 else 1e-9
    )


def test_stratified_p_value_with_ties_matches_enumeration():
    first, second = to_strata([3, 5, 5], [2, 9, 4]), to_strata([5, 1], [2, 0])

    def list_probabilities(scores):
        subsets = map(list, combinations(range(5), 3))
        return [compute_win_matrix(scores[rows], np.delete(scores, rows)).mean() for rows in subsets]

    pooled = map(np.concatenate, zip(first, second, strict=True))
    sums = np.array([*map(sum, product(*map(list_probabilities, pooled)))])
    assert compute_rank_p_value(first, second) == pytest.approx(2 * np.mean(sums >= sums[0] - 1e-9))


def test_single_runs_give_no_estimate_of_the_required_seeds():
    assert state_verdict(compare_scores(slow=[20], fast=[21]), "return") == (
        "Too few seeds to tell: fast leads slow (IQM return 21 against 20), but with 1 run each the "
        "variation between seeds is unknown."
    )


def test_three_seeds_give_the_direction_but_no_winner():
    comparison = compare_scores(slow=[20, 21, 22], fast=[498, 499, 500])
    assert comparison.winner is None and comparison.pairs[0].p_value == pytest.approx(0.1)
    assert comparison.pairs[0].probability_of_improvement.low < 0.5
    assert state_verdict(comparison, "return") == (
        "Too few seeds to tell: fast leads slow (IQM return 499 against 21), but with 3 runs each that could "
        "be chance, and about 6 per group would settle a lead of this size."
    )
    assert "fewer than 4 runs per group" in describe_sample_size(comparison)


@pytest.mark.parametrize(("lower_is_better", "expected"), [(False, "high"), (True, "low")])
def test_four_separated_seeds_give_a_winner(lower_is_better, expected):
    comparison = compare_scores(lower_is_better, low=[1, 2, 3, 4], high=[5, 6, 7, 8])
    assert comparison.winner == expected and comparison.pairs[0].probability_of_improvement.value == 1
    assert state_verdict(comparison, "return").startswith(f"{expected} is better than")


def test_winner_must_beat_every_group_and_other_pairs_are_corrected():
    scores = {f"g{index}": 10 * index + np.arange(5) for index in range(6)}
    comparison = compare_scores(**scores)
    assert comparison.winner == "g5"
    assert {pair.first for pair in comparison.pairs if pair.is_established} == {"g5"}
    comparison = compare_scores(**scores, rival=scores["g5"] - 0.5)
    assert comparison.winner is None and not any(pair.is_established for pair in comparison.pairs)
    assert "g5 leads rival (" in state_verdict(comparison, "return")


def test_equal_scores_single_runs_and_single_groups():
    comparison = compare_scores(a=[500] * 5, b=[500] * 5)
    assert [group.iqm.to_text() for group in comparison.groups] == ["500", "500"]
    assert "a and b have the same IQM return, 500" in state_verdict(comparison, "return")
    comparison = compare_scores(a=[1], b=[2])
    assert comparison.winner is None and "no interval for b and a" in describe_sample_size(comparison)
    assert state_verdict(compare_scores(a=[1, 2]), "return").startswith("a is the only group")


def test_group_that_leads_by_one_outlier_gets_no_seed_estimate():
    comparison = compare_scores(lucky=[1, 2, 900], steady=[10, 11, 12])
    assert (comparison.groups[0].name, comparison.pairs[0].required_runs) == ("lucky", None)
    assert state_verdict(comparison, "return").startswith("No group is shown to be best")


def test_suggested_run_count_has_the_stated_power():
    assert [count_minimum_runs(0.05, count) for count in (1, 3, 6)] == [4, 2, 1]
    size, generator = estimate_required_runs(stats.norm.cdf(1.2 / 2**0.5), 0.05, 1), np.random.default_rng(0)
    p_values = [
        compute_rank_p_value([generator.normal(1.2, size=size)], [generator.normal(size=size)])
        for _ in range(400)
    ]
    assert 0.75 < np.mean(np.array(p_values) < 0.05) < 0.92


@pytest.mark.parametrize(("run_count", "min_coverage"), [(2, 0.88), (3, 0.9), (5, 0.9), (10, 0.9)])
def test_coverage_and_false_positive_rate_on_equal_groups(run_count, min_coverage):
    rates = simulate_equal_groups("normal", run_count, group_count=2, trial_count=200)
    assert rates.coverage > min_coverage and rates.coverage > rates.percentile_coverage
    assert rates.probability_coverage > 0.92
    assert rates.winners <= (0.07 if run_count > 3 else 0)
