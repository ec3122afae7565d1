import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.returns import compute_critic_returns, compute_discounted_returns
from rlvisitor.analysis.core.specs import CriticUnits
from tests.support.step_tables import make_step_table


@given(st.lists(st.tuples(st.floats(-10, 10), st.sampled_from([0, 0.5, 0.99, 1])), min_size=1, max_size=70))
def test_discounted_returns_match_recurrence(steps):
    expected = [0.0]
    for reward, discount in reversed(steps):
        expected.insert(0, reward + discount * expected[0])
    np.testing.assert_allclose(compute_discounted_returns(*np.array(steps).T), expected[:-1], atol=1e-9)


def test_critic_returns_clip_rewards_and_stop_at_life_loss():
    units = CriticUnits(discount=0.5, reward_transform="sign", terminal_on_life_loss=True)
    monte_carlo, bootstrapped = compute_critic_returns(
        np.array([20.0, 0, 50, 0, 90]), np.arange(5) == 2, True, 7.0, units
    )
    assert monte_carlo.tolist() == [1.25, 0.5, 1, 0.5, 1]
    assert np.isnan(bootstrapped).all()


def test_critic_returns_bootstrap_near_truncation():
    monte_carlo, bootstrapped = compute_critic_returns(
        np.ones(500), np.zeros(500, bool), False, 50.0, CriticUnits(discount=0.98)
    )
    assert monte_carlo[0] == pytest.approx(50, abs=0.01)
    # 0.98 ** 148 is the last power above 5%.
    assert np.flatnonzero(np.isnan(monte_carlo)).tolist() == list(range(352, 500))
    np.testing.assert_allclose(bootstrapped[352:], 50)
    assert np.isnan(bootstrapped[:352]).all()


def test_step_table_derives_columns_per_episode_and_omits_missing_signals():
    steps = make_step_table(a=[[1, 2, 3], [5]], b=[[0, 4]])
    assert steps.get_values("cumulative_reward").tolist() == [1, 3, 6, 5, 0, 4]
    assert steps.get_values("future_reward").tolist() == [6, 5, 3, 5, 4, 4]
    assert steps.get_values("steps_to_end").tolist() == [2, 1, 0, 0, 1, 0]
    assert not {"value", "entropy", "true_return"} & steps.columns.keys()
