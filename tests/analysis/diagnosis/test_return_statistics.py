import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.diagnosis.return_statistics import (
    adjust_p_values,
    compare_episode_returns,
    compare_returns,
    estimate_interquartile_mean,
    estimate_mean,
)


def make_episodes(returns, first_seed=0, length=10, capped=False, greedy=True):
    return [
        EpisodeInfo(
            id=f"a_{seed}",
            agent="a",
            seed=seed,
            greedy=greedy,
            length=length,
            total_reward=total_reward,
            rewarded_steps=0,
            capped=capped,
            terminated=not capped,
            truncated=capped,
        )
        for seed, total_reward in enumerate(returns, first_seed)
    ]


@pytest.mark.parametrize("count", [1, 3, 5, 8, 31])
def test_interquartile_mean_matches_scipy_trim_mean(count):
    returns = np.random.default_rng(count).exponential(size=count)
    estimate = estimate_interquartile_mean(returns)
    assert estimate.value == pytest.approx(stats.trim_mean(returns, 0.25))


@pytest.mark.parametrize("estimate", [estimate_mean, estimate_interquartile_mean])
@pytest.mark.parametrize(("returns", "expected"), [([3], 9), ([1, 2, 3, 4, 5], 5)])
def test_small_sample_has_no_interval_and_states_missing_episodes(estimate, returns, expected):
    result = estimate(returns)
    assert (result.low, result.high, result.model_dump()["more_episodes_needed"]) == (None, None, expected)
    assert result.to_text().endswith(f"(an interval needs {expected} more episodes)")


def test_equal_returns_need_30_episodes_and_have_no_interquartile_interval():
    assert estimate_mean([500] * 5) == Estimate(value=500, more_episodes_needed=25)
    assert (
        estimate_interquartile_mean([500] * 5)
        == estimate_interquartile_mean([500] * 40)
        == Estimate(value=500)
    )
    assert estimate_mean([0] * 40) == Estimate(value=0)


@pytest.mark.parametrize(("success_count", "count"), [(30, 30), (9, 10), (5, 10), (98, 100)])
def test_mean_interval_of_two_valued_returns_matches_clopper_pearson(success_count, count):
    estimate = estimate_mean([500] * success_count + [0] * (count - success_count))
    expected = stats.binomtest(success_count, count).proportion_ci()
    assert estimate.low / 500 == pytest.approx(expected.low, abs=0.015)
    assert estimate.high / 500 >= expected.high - 0.015


@given(st.lists(st.sampled_from([0, 0.1, -200, 500, 499.7]), min_size=1, max_size=3), st.integers(1, 120))
def test_interval_has_positive_width_and_contains_estimate(values, repeat_count):
    returns = np.array(values * repeat_count)
    for estimate in (
        estimate_mean(returns),
        estimate_interquartile_mean(returns),
        compare_returns(returns, returns, paired=True).difference,
        compare_returns(returns, returns + 1, paired=False).difference,
    ):
        assert (estimate.low is None) == (estimate.high is None)
        if estimate.low is not None:
            assert estimate.low <= estimate.value <= estimate.high
            assert estimate.high - estimate.low > 1e-9


def test_paired_comparison_detects_difference_below_seed_variance():
    baseline = np.array([-250.0, -150, -50, 40, 150, 250])
    improved_returns = baseline + np.array([4, 5, 6, 5, 4, 6])
    paired, unpaired = (
        compare_episode_returns(make_episodes(improved_returns), make_episodes(baseline, first_seed)[::-1])
        for first_seed in (0, 50)
    )
    assert (paired.paired, paired.is_significant) == (True, True)
    assert (unpaired.paired, unpaired.is_significant) == (False, False)
    assert paired.p_value == pytest.approx(stats.ttest_rel(improved_returns, baseline).pvalue)
    expected = "A outperforms B, by 5 on average."
    assert paired.describe("A", "B") == paired.reversed.describe("B", "A") == expected
    assert paired.wins.value == 1
    assert paired.wins.low == pytest.approx(stats.binomtest(6, 6).proportion_ci(method="wilsoncc").low)
    assert unpaired.wins.value == pytest.approx(stats.mannwhitneyu(improved_returns, baseline).statistic / 36)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("poor_returns", [[20] * 5, [9, 14, 20, 22, 41]])
def test_clear_difference_is_significant_with_five_episodes(paired, poor_returns):
    comparison = compare_returns(np.full(5, 500), np.array(poor_returns), paired)
    assert comparison.is_significant
    assert comparison.adjusted_p_value == pytest.approx(2 / 252)
    assert comparison.difference.low is None


def test_identical_samples_have_p_value_of_1():
    for value in (0, 500):
        comparison = compare_returns(np.full(5, value), np.full(5, value), paired=True)
        assert (comparison.p_value, comparison.adjusted_p_value, comparison.tied) == (1, 1, True)


def test_difference_within_allowance_for_unseen_failure_needs_more_episodes():
    comparison = compare_returns(np.full(5, 500), np.full(5, 455), paired=True)
    assert comparison.describe("A", "B") == (
        "A scored higher than B, by 45 on average, but 5 episodes are too few to rule out chance or a rare "
        "failure. A difference of this size needs about 40."
    )
    assert compare_returns(np.full(40, 500), np.full(40, 455), paired=True).is_significant


@pytest.mark.parametrize("paired", [True, False])
def test_significance_is_consistent_with_interval_and_p_value(paired):
    rng = np.random.default_rng(1)
    for _ in range(100):
        comparison = compare_returns(*(rng.exponential(size=(2, 12)) + np.array([[1.5], [0]])), paired)
        assert comparison.is_significant == (comparison.difference.low > 0) <= (comparison.p_value < 0.05)


def test_adjust_p_values_matches_holm():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert adjust_p_values([]) == []


def test_compare_returns_false_positive_rate():
    rng = np.random.default_rng(0)
    comparisons = [compare_returns(*rng.exponential(size=(2, 5)), paired=True) for _ in range(300)]
    assert np.mean([comparison.is_significant for comparison in comparisons]) < 0.07


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([500], [9], "1 episode is too few to distinguish A from B."),
        (
            [500, 500, 500],
            [9, 9, 10],
            "3 episodes are too few to distinguish A from B. A difference of this size needs about 5.",
        ),
        ([5, 1, 4, 2, 6], [1, 4, 2, 5, 3], "5 episodes are too few to distinguish"),
        ([500, 20, 480, 30, 250], [30, 500, 20, 470, 240], "5 episodes are too few to distinguish"),
        ([500] * 5, [500] * 5, "A and B have the same return in all 5 episodes."),
    ],
)
def test_describe_insignificant_comparison(first, second, expected):
    comparison = compare_episode_returns(make_episodes(first), make_episodes(second))
    assert comparison.describe("A", "B").startswith(expected)


def test_capped_episodes_are_not_compared_with_longer_ones():
    capped_episodes = make_episodes([10] * 5, capped=True)
    for first_seed in (0, 50):
        assert (
            compare_episode_returns(capped_episodes, make_episodes([500] * 5, first_seed, length=500)) is None
        )
    mixed_lengths = make_episodes([3], length=3) + make_episodes([500] * 4, 1, length=500)
    assert compare_episode_returns(capped_episodes, mixed_lengths) is None
    assert compare_episode_returns(capped_episodes, make_episodes([3] * 5, length=3)).difference.value == 7


def test_pairing_prefers_same_action_mode():
    both_modes = make_episodes([1, 1], greedy=False) + make_episodes([7, 7])
    assert compare_episode_returns(both_modes, make_episodes([5, 5])).difference.value == 2
    assert compare_episode_returns(both_modes, make_episodes([5, 5], greedy=False)).difference.value == -4
