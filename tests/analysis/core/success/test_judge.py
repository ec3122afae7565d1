import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from tests.support.judged_episodes import list_judgements, list_outcomes, make_agent, make_import, make_info

FOUR_ACTIONS = ActionSpec(kind="discrete", names=tuple("abcd"))


def make_cart_infos(*lengths, end="terminated"):
    return [make_info([1] * length, end) for length in lengths]


def test_capped_survival_is_unknown_and_capped_goal_task_is_timeout():
    infos = [make_info([1] * 20, "capped"), make_info([1] * 9)]
    assert list_outcomes(make_agent(infos, "CartPole-v1")) == ["unknown", "failure"]
    lake = make_agent([make_info([0] * 20, "capped")], "FrozenLake-v1", action=FOUR_ACTIONS)
    assert list_outcomes(lake) == ["timeout"]


def test_interrupted_episode_counts_toward_no_rate():
    agent = make_agent([make_info([1] * 5, "interrupted"), make_info([1] * 500, "truncated")], "CartPole-v1")
    assert list_judgements(agent) == [("unknown", "unfinished"), ("success", "task")]
    assert agent.success_rate == 1


def test_flag_is_last_reported_value_and_precedes_table():
    infos = [
        make_info([1, 1, 1], flags=[0, 1, np.nan]),
        make_info([1, 1, 1], flags=[1, 1, 0]),
        make_info([1, 1, 1], "truncated", flags=[0, 0, 0]),
    ]
    expected = [("success", "info"), ("failure", "info"), ("timeout", "info")]
    assert list_judgements(make_agent(infos, "CartPole-v1")) == expected


def test_missing_flag_is_no_success_in_all_agents_of_simulator():
    winner = make_agent([make_info([0, 0], flags=[np.nan, 1]), make_info([0, 0, 5])], name="winner")
    loser = make_agent([make_info([0] * 9, "truncated")], name="loser")
    assert list_judgements(winner, loser) == [("success", "info"), ("failure", "info"), ("timeout", "info")]


def test_flag_of_wrapper_or_import_does_not_affect_other_agents():
    flagged_infos, plain = [make_info([1], flags=[1])], make_agent(make_cart_infos(9), "CartPole-v1")
    wrapped_env = EnvConfig(id="CartPole-v1", wrappers=(WrapperConfig(path="my.SuccessFlag"),))
    for flagged in (
        make_agent(flagged_infos, name="wrapped", env=wrapped_env),
        make_agent(flagged_infos, "CartPole-v1", name="stepped", replayable=False),
        make_import(flagged_infos, "CartPole-v1", name="import"),
    ):
        assert list_judgements(flagged, plain) == [("success", "info"), ("failure", "task")]


def test_import_without_end_flags_uses_success_flag_only():
    infos = [make_info([0, 0], "unflagged", flags=[0, flag]) for flag in (1, 0)]
    assert list_outcomes(make_import(infos)) == ["success", "failure"]
    assert make_import(make_cart_infos(500, 30, end="unflagged"), "CartPole-v1").success_rate is None


@pytest.mark.parametrize(
    "agent",
    [
        make_agent([make_info([0, 0])], "CartPole"),
        make_agent([make_info([0, 0])], "CartPole-v7"),
        make_agent([make_info([0, 0])], "CartPole-v1", action=FOUR_ACTIONS),
        make_agent([make_info([0, 0])], "Gridworld-v0", action=FOUR_ACTIONS),
        make_import([make_info([0, 0])], "CartPole-v1", feature_count=7),
    ],
)
def test_table_ignores_other_environment_with_same_name(agent):
    assert list_outcomes(agent) == ["unknown"]


@pytest.mark.parametrize(
    ("env_id", "spec_fields"),
    [
        ("ALE/Pong-v5", {}),
        ("PongNoFrameskip-v4", {}),
        ("Pong-v4", {"action": ActionSpec(kind="discrete", names=("NOOP", "FIRE", "RIGHTFIRE"))}),
        ("Game-v0", {"atari": True}),
        ("HalfCheetah-v5", {}),
    ],
)
def test_heuristic_does_not_run_on_atari_or_open_ended_tasks(env_id, spec_fields):
    infos = [make_info([0, 0, 1]), make_info([0, 0])]
    assert list_outcomes(make_agent(infos)) == ["success", "failure"]
    assert list_outcomes(make_agent(infos, env_id, **spec_fields)) == ["unknown", "unknown"]


@pytest.mark.parametrize(
    ("infos", "expected"),
    [
        (make_cart_infos(500, 499, 30), ["success", "failure", "failure"]),
        (make_cart_infos(200, 200, 30), ["success", "success", "failure"]),
        (make_cart_infos(10, 10), ["failure", "failure"]),
        (make_cart_infos(500) + make_cart_infos(500, end="truncated"), ["failure", "success"]),
        (make_cart_infos(30) + make_cart_infos(500, 499, end="unflagged"), ["failure", "success", "success"]),
    ],
)
def test_imported_done_flag_at_time_limit_is_truncation(infos, expected):
    assert list_outcomes(make_import(infos, "CartPole-v1")) == expected


def test_last_partial_episode_of_import_is_unfinished():
    agent = make_import(make_cart_infos(500, 30) + make_cart_infos(37, end="truncated"), "CartPole-v1")
    assert list_judgements(agent)[-1] == ("unknown", "unfinished")
    assert agent.success_rate == 0.5


def test_imported_bonus_at_time_limit_is_success():
    infos = [make_info([0] * 99 + [1]), make_info([0] * 100), make_info([0] * 5)]
    assert list_outcomes(make_import(infos, "FrozenLake-v1", 1)) == ["success", "timeout", "failure"]


@pytest.mark.parametrize(
    ("env_id", "feature_count", "final_rewards", "expected"),
    [
        ("LunarLander-v3", 8, (100, -100), [("success", "task"), ("failure", "task")]),
        ("LunarLander-v3", 8, (1, -1), [("unknown", "none")] * 2),
        ("LunarLander-v3", 8, (10, -10), [("success", "reward"), ("failure", "reward")]),
        ("BipedalWalker-v3", 24, (0.3, -100), [("success", "task"), ("failure", "task")]),
        ("BipedalWalker-v3", 24, (0.3, -1), [("unknown", "none")] * 2),
        ("BipedalWalker-v3", 24, (0.3, 0), [("unknown", "none")] * 2),
    ],
)
def test_table_does_not_read_transformed_rewards(env_id, feature_count, final_rewards, expected):
    infos = [make_info([1, -1] * (index + 1) + [reward]) for index, reward in enumerate(final_rewards)]
    assert list_judgements(make_import(infos, env_id, feature_count)) == expected


@pytest.mark.parametrize(
    "infos",
    [
        pytest.param([make_info([0, 0, score]) for score in (0.2, 0.5, 0.9)], id="fixed-horizon score"),
        pytest.param(make_cart_infos(12, 12), id="fixed-horizon constant reward"),
        pytest.param([make_info([-1] * 12)] * 2, id="fixed-horizon cost"),
        pytest.param(make_cart_infos(50, 50, end="truncated"), id="no termination"),
        pytest.param([make_info(np.linspace(1, 2, length)) for length in (7, 9)], id="dense reward"),
        pytest.param([make_info(np.linspace(-1, -2, length)) for length in (7, 9)], id="diverging cost"),
        pytest.param(
            [make_info([0, 0, 1]), make_info([0, 1, 0, 0])] + [make_info([0, 0])] * 3, id="point at last step"
        ),
        pytest.param([make_info([reward]) for reward in (0, 1)], id="bandit"),
        pytest.param([make_info([np.nan] * length) for length in (3, 4)], id="no finite reward"),
    ],
)
def test_heuristic_needs_evidence(infos):
    assert set(list_outcomes(make_agent(infos))) == {"unknown"}


def test_binary_final_reward_at_fixed_horizon_is_verdict():
    infos = [make_info([0] * 9 + [reward]) for reward in (1, -1, 1)]
    assert list_outcomes(make_agent(infos)) == ["success", "failure", "success"]


@pytest.mark.parametrize(("time_limit", "expected"), [(30, "timeout"), (27, "unknown")])
def test_time_limit_reported_as_termination_is_no_success(time_limit, expected):
    infos = [make_info([-1] * length) for length in (8, 5, time_limit, time_limit)]
    assert list_outcomes(make_agent(infos)) == ["success", "success", expected, expected]


def test_heuristic_uses_evidence_of_all_agents():
    loser = make_agent([make_info([0, 0]), make_info([0] * 9, "truncated")], name="loser")
    assert list_outcomes(loser) == ["unknown", "unknown"]
    assert list_outcomes(loser, make_agent([make_info([0, 0, 1])])) == ["failure", "timeout", "success"]


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([-100, -1, 0, 0.5, 1, 100]), min_size=1, max_size=10),
            st.sampled_from(["terminated", "truncated", "capped"]),
        ),
        max_size=6,
    ),
    st.sampled_from([make_agent, make_import]),
)
def test_heuristic_ignores_reward_scale_and_episode_order(episodes, build_agent):
    outcomes = list_outcomes(build_agent([make_info(*episode) for episode in episodes]))
    scaled_infos = [make_info(np.multiply(rewards, 0.25), end) for rewards, end in reversed(episodes)]
    assert list_outcomes(build_agent(scaled_infos))[::-1] == outcomes


def test_heuristic_does_not_pool_environment_arguments():
    infos = [make_info([0.1, 0.1, 10]), make_info([0.1, -10]), make_info([0.1] * 7, "truncated")]
    scaled_infos = [make_info([50] * length + [5000], env_args={"weight": 500}) for length in range(1, 7)]
    expected = ["success", "failure", "timeout"] + ["success"] * 6
    assert list_outcomes(make_agent(infos + scaled_infos)) == expected
