import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.outcomes.rollouts import Outcomes, RolloutSet
from rlvisitor.analysis.outcomes.time_bins import MAX_BIN_COUNT, TimeBins


def build_outcomes(rewards):
    lengths = np.array([*map(len, rewards)])
    rollouts = RolloutSet.from_flat_columns(lengths, {}, {"payoff": np.concatenate(rewards)}, ["payoff"])
    return Outcomes(rollouts, {"payoff": 1.0})


@given(st.lists(st.integers(1, 1500), min_size=1, max_size=12), st.integers(0, 99))
def test_every_spike_is_drawn_and_selected_by_its_bin(lengths, seed):
    rng = np.random.default_rng(seed)
    rewards, spike_times = [rng.random(length) for length in lengths], rng.integers(lengths)
    for episode_rewards, t in zip(rewards, spike_times, strict=True):
        episode_rewards[t] = -100
    bins = TimeBins.from_sets([outcomes := build_outcomes(rewards)])
    assert len(bins.starts) <= MAX_BIN_COUNT
    spike_bins = spike_times // bins.width
    assert {*np.flatnonzero(bins.compute_fan(outcomes, "reward")[0] == -100)} == {*spike_bins}
    for (times, values), t, length in zip(
        bins.compute_lines(outcomes, "reward"), spike_times, lengths, strict=True
    ):
        assert (times[values == -100].tolist(), times[0], times[-1]) == ([t], 0, length - 1)
    brushed_outcomes = outcomes.where(
        "reward", int(bins.starts[spike_bins[0]]), high=-50, step_count=bins.width
    )
    assert brushed_outcomes.shown.tolist() == (spike_bins == spike_bins[0]).tolist()


def test_short_rollouts_have_one_bin_per_step():
    bins = TimeBins.from_sets([outcomes := build_outcomes([[1, 5, 2], [4, 0]])])
    assert bins.centres.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(bins.compute_fan(outcomes, "return"), outcomes.fan("return"))


def test_fractions_count_steps_and_rollouts():
    outcomes = build_outcomes([[1, 1, 0, 0], [0, 1, 1]])
    fractions = TimeBins(width=2, stride=1, last_time=3).compute_fractions(outcomes, "payoff")
    np.testing.assert_allclose(fractions, [[0.5, 0.5], [0.75, 1 / 3], [1, 0.5]])


def test_final_value_of_success_flag_is_its_last_finite_value():
    flags = np.array([0, 0, 1, 0, 1, np.nan, np.nan])
    rollouts = RolloutSet.from_flat_columns(np.array([3, 3, 1]), {}, {"is_success": flags, "rain": flags}, [])
    np.testing.assert_allclose(rollouts.finals["is_success"], [1, 1, np.nan])
    np.testing.assert_allclose(rollouts.finals["rain"], [1 / 3, 1 / 2, np.nan])
