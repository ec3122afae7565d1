from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.reward_term_names import find_convention
from rlvisitor.analysis.core.steps import StepTable
from tests.support.step_tables import make_step_table

SPEED, EFFORT, HIDDEN = np.random.default_rng(0).random((3, 20))
ONES = np.ones(20)


def build_table(rewards, info):
    [episode] = make_step_table(agent=[list(rewards)]).episodes
    columns = episode.stored_columns | {f"info_{name}": np.array(values) for name, values in info.items()}
    return StepTable([replace(episode, stored_columns=columns)])


@pytest.mark.parametrize(
    "name",
    [
        "reward_run",
        "reward_max_speed",
        "goal_reward",
        "rewards.speed",
        "reward_terms.a",
        "reward_components.a",
    ],
)
def test_find_convention_accepts_term(name):
    assert find_convention(f"info_{name}")


@pytest.mark.parametrize(
    "name",
    [
        *("wrapped_reward", "total_reward", "reward_total", "rewards.total", "episode_reward", "reward_sum"),
        *("unscaled_reward", "reward_weights.speed", "forward_reward_weight", "episode.r", "reward", "cost"),
    ],
)
def test_find_convention_rejects_other_key(name):
    assert find_convention(f"info_{name}") is None


@pytest.mark.parametrize(
    ("rewards", "info", "expected_weights", "expected_remainder"),
    [
        pytest.param(
            SPEED - EFFORT + HIDDEN,
            {"reward_forward": SPEED, "reward_ctrl": -EFFORT, "forward_reward": SPEED},
            {"reward_forward": 1, "reward_ctrl": 1},
            HIDDEN,
            id="alias",
        ),
        pytest.param(
            2 * SPEED,
            {"reward_a": SPEED, "a_reward": SPEED},
            {"reward_a": 1, "a_reward": 1},
            0,
            id="equal terms",
        ),
        pytest.param(
            SPEED + HIDDEN,
            {"reward_a": SPEED, "step_reward": SPEED + HIDDEN, "reward_b": SPEED.cumsum()}
            | {"reward_c": (SPEED + HIDDEN).cumsum()},
            {"reward_a": 1},
            HIDDEN,
            id="total and running sums",
        ),
        pytest.param(
            0.4 * SPEED - EFFORT,
            {"rewards.speed": SPEED.astype(np.float32), "rewards.effort": EFFORT, "rewards.crash": 0 * ONES},
            {"rewards.speed": 0.4, "rewards.effort": -1, "rewards.crash": 1},
            0,
            id="unweighted",
        ),
        pytest.param(
            SPEED - EFFORT,
            {"reward_a": SPEED, "ctrl_cost": EFFORT, "hazard_cost": HIDDEN},
            {"reward_a": 1, "ctrl_cost": -1},
            0,
            id="positive cost",
        ),
        pytest.param(
            SPEED + HIDDEN,
            {"reward_a": SPEED, "hazard_cost": EFFORT},
            {"reward_a": 1},
            HIDDEN,
            id="constraint",
        ),
        pytest.param(
            SPEED + 1.5,
            {"reward_a": SPEED, "reward_alive": ONES},
            {"reward_a": 1, "reward_alive": 1},
            0.5,
            id="constant remainder",
        ),
        pytest.param(
            2 * SPEED + 3,
            {"reward_a": SPEED, "reward_b": ONES, "reward_c": ONES},
            {"reward_a": 1, "reward_b": 1, "reward_c": 1},
            SPEED + 1,
            id="ambiguous weights",
        ),
        pytest.param(
            SPEED,
            {"reward_task": SPEED, "reward_shaping": EFFORT, "wrapped_reward": SPEED + EFFORT},
            {"reward_task": 1, "reward_shaping": 1},
            -EFFORT,
            id="shaping wrapper",
        ),
        pytest.param(ONES, {"reward_survive": ONES}, {"reward_survive": 1}, 0, id="only term"),
    ],
)
def test_decomposition_has_expected_weights_and_remainder(
    rewards, info, expected_weights, expected_remainder
):
    table = build_table(rewards, info)
    [decomposition] = table.reward_decompositions.values()
    assert decomposition.weights == expected_weights
    assert ("fit" in decomposition.describe()) == ({*expected_weights.values()} != {1})
    assert table.get_values("reward_remainder") == pytest.approx(expected_remainder * ONES, abs=0, rel=1e-9)


def test_agent_without_terms_has_no_remainder():
    plain_table = make_step_table(plain=[[1, 2]])
    assert "reward_remainder" not in plain_table.columns
    assert not build_table(SPEED, {"hazard_cost": EFFORT}).reward_decompositions
    table = StepTable([*plain_table.episodes, *build_table([3, 4], {"reward_a": [np.nan, 1]}).episodes])
    np.testing.assert_array_equal(table.get_values("reward_remainder"), [np.nan, np.nan, 3, 3])


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 4), min_size=1, max_size=12))
def test_contributions_and_remainder_sum_to_reward(rows):
    rewards, *terms = np.array(rows, float).T
    table = build_table(rewards, dict(zip(("reward_a", "b_reward", "c_cost"), terms, strict=True)))
    for decomposition in table.reward_decompositions.values():
        contributions = sum(decomposition.compute_contributions(table.episodes[0]).values())
        assert contributions + table.get_values("reward_remainder") == pytest.approx(rewards, abs=1e-4)
