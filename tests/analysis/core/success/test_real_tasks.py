"""The task table and the reward heuristic, against the true state of real environments."""

from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics
from gymnasium.envs.box2d.lunar_lander import heuristic as land
from gymnasium.envs.toy_text.blackjack import is_natural, score

from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.core.success.gymnasium_tasks import OPEN_ENDED_TASK, TASKS
from rlvisitor.analysis.envs.domain_env import register_envs
from tests.support.envs import balance_pole
from tests.support.judged_episodes import list_judgements, list_outcomes, play_episodes

register_envs()
BUILTIN_IDS = [
    spec.id
    for spec in gym.registry.values()
    if str(spec.entry_point).startswith(("gymnasium.envs.", "rlvisitor."))
]


def repeat_action(action):
    return lambda env, observation: action


def follow_shortest_path(env, state):
    """Act greedily on the values of a toy-text environment's transition table."""
    if not hasattr(env, "optimal_actions"):
        transitions = np.array([[moves[0] for moves in actions.values()] for actions in env.P.values()])
        _, next_states, rewards, is_terminal = transitions.transpose(2, 0, 1)
        q_values = np.zeros(rewards.shape)
        for _ in range(50):
            q_values = rewards + 0.99 * (1 - is_terminal) * q_values.max(axis=1)[next_states.astype(int)]
        env.optimal_actions = q_values.argmax(axis=1)
    return int(env.optimal_actions[state])


def apply_walker_controller(env, state):
    """Apply Gymnasium's stateful controller, which is created again for each episode's hull."""
    if getattr(env, "controller_hull", None) is not env.hull:
        env.controller, env.controller_hull = BipedalWalkerHeuristics(), env.hull
    return env.controller.step_heuristic(state)


def reach_corner(env, observation):
    """Move east and then south in MiniGrid."""
    front_cell = env.grid.get(*env.front_pos)
    return 1 if front_cell and front_cell.type == "wall" else 2


def cross_lava_gap(env, observation):
    (x, y), east, south = env.agent_pos, 0, 1
    direction = south if x == 3 or y < env.gap_pos[1] else east
    return 2 if env.agent_dir == direction else 1


def swing_car(env, state):
    return np.sign(state[1:] + 1e-9)


def is_above_line(env, observation, terminated):
    return -np.cos(env.state[0]) - np.cos(env.state[0] + env.state[1]) > 1


def has_survived(env, observation, terminated):
    return not terminated


def is_healthy(env, observation, terminated):
    return env.is_healthy


def is_on_goal_tile(env, state, terminated):
    return env.desc.flat[state] == b"G"


def is_on_goal_cell(env, observation, terminated):
    return getattr(env.grid.get(*env.agent_pos), "type", None) == "goal"


def has_landed(env, observation, terminated):
    return not env.lander.awake


def has_won_blackjack(env, observation, terminated):
    has_only_natural = is_natural(env.player) and not is_natural(env.dealer)
    return score(env.player) > score(env.dealer) or has_only_natural


CART_POLICIES = [None, None, None, lambda env, state: balance_pole(state)]
LAKE_POLICIES = [None] * 6 + [follow_shortest_path, repeat_action(0)]
ALL_OUTCOMES = {"success", "failure", "timeout"}
# By case: the id, its arguments, the policies, the ground truth, and the outcomes that must occur.
CASES = {
    "cartpole": ("CartPole-v1", {}, CART_POLICIES, has_survived, {"success", "failure"}),
    "cartpole-short": (
        "CartPole-v1", {"max_episode_steps": 60}, CART_POLICIES, has_survived, {"success", "failure"},
    ),
    "cartpole-penalty": (
        "CartPole-v0", {"sutton_barto_reward": True}, CART_POLICIES, has_survived, {"success", "failure"},
    ),
    "mountain-car": (
        "MountainCar-v0", {}, [None, *[lambda env, state: 2 * int(state[1] > 0)] * 3],
        lambda env, state, _: state[0] >= 0.5, {"success", "timeout"},
    ),
    "mountain-car-continuous": (
        "MountainCarContinuous-v0", {}, [repeat_action([0.1]), swing_car, swing_car],
        lambda env, state, _: state[0] >= 0.45, {"success", "timeout"},
    ),
    "acrobot": (
        "Acrobot-v1", {}, [repeat_action(1), *[lambda env, state: 2 * int(state[5] > 0)] * 3],
        is_above_line, {"success", "timeout"},
    ),
    "lander": ("LunarLander-v3", {}, [None] * 4 + [land] * 3, has_landed, {"success", "failure"}),
    "lander-continuous": (
        "LunarLanderContinuous-v3", {}, [None] * 2 + [land] * 2, has_landed, {"success", "failure"},
    ),
    "walker": (
        "BipedalWalker-v3", {"max_episode_steps": 2500},
        [apply_walker_controller, apply_walker_controller, repeat_action(np.zeros(4))],
        lambda env, *_: env.hull.position[0] > 88, {"success", "failure"},
    ),
    "blackjack": (
        "Blackjack-v1", {}, [lambda env, state: int(state[0] < 17)] * 30, has_won_blackjack,
        {"success", "failure"},
    ),
    "lake": ("FrozenLake-v1", {"is_slippery": False}, LAKE_POLICIES, is_on_goal_tile, ALL_OUTCOMES),
    "lake-8x8": ("FrozenLake8x8-v1", {"is_slippery": False}, LAKE_POLICIES, is_on_goal_tile, ALL_OUTCOMES),
    "lake-costs": (
        "FrozenLake-v1", {"is_slippery": False, "reward_schedule": (0, -10, -1)}, LAKE_POLICIES,
        is_on_goal_tile, ALL_OUTCOMES,
    ),
    "lake-rewarded-holes": (
        "FrozenLake-v1", {"is_slippery": False, "reward_schedule": (10, 1, 0)}, LAKE_POLICIES,
        is_on_goal_tile, ALL_OUTCOMES,
    ),
    "cliff": (
        "CliffWalking-v1", {"max_episode_steps": 50}, [None, follow_shortest_path],
        lambda env, state, _: state == 47, {"success", "timeout"},
    ),
    "taxi": (
        "Taxi-v4", {}, [None, None, *[follow_shortest_path] * 3],
        lambda env, state, _: len({*[*env.decode(state)][2:]}) == 1, {"success", "timeout"},
    ),
    "gridworld": (
        "Gridworld-v0", {}, [repeat_action(0), *[lambda env, cell: 1 if cell % 5 < 4 else 2] * 3],
        lambda env, cell, _: cell == 24, {"success", "timeout"},
    ),
    "minigrid-empty": (
        "minigrid:MiniGrid-Empty-5x5-v0", {}, [repeat_action(0), reach_corner], is_on_goal_cell,
        {"success", "timeout"},
    ),
    "minigrid-lava": (
        "minigrid:MiniGrid-LavaGapS5-v0", {}, [reach_corner] * 4 + [cross_lava_gap], is_on_goal_cell,
        {"success", "failure"},
    ),
    "pendulum-inverted": (
        "InvertedPendulum-v5", {}, [None, None, lambda env, state: [np.dot(state, [0.5, 6, 0.6, 1])]],
        has_survived, {"success", "failure"},
    ),
    "hopper": ("Hopper-v5", {}, [None] * 3, is_healthy, {"failure"}),
    "walker-2d": ("Walker2d-v5", {}, [None] * 3, is_healthy, {"failure"}),
    "humanoid": ("Humanoid-v5", {}, [None] * 2, is_healthy, {"failure"}),
    "ant": (
        "Ant-v5", {"max_episode_steps": 150}, [None] * 4 + [repeat_action(np.zeros(8))], is_healthy,
        {"success", "failure"},
    ),
}  # fmt: skip
# The cases whose rewards do not show what termination or truncation means.
PARTLY_UNKNOWN_CASES = {"cartpole-penalty", "lake-rewarded-holes", "walker", "walker-2d", "humanoid", "ant"}


def rename_env(agent, env_id):
    env = EnvConfig(id=env_id, arguments=agent.spec.env.arguments)
    return replace(agent, spec=agent.spec.model_copy(update={"env": env}))


@cache
def play_case(case):
    env_id, env_args, policies, is_solved, _ = CASES[case]
    agent, true_outcomes = play_episodes(env_id, policies, is_solved, **env_args)
    return rename_env(agent, env_id.removeprefix("minigrid:")), true_outcomes


@pytest.mark.parametrize("env_id", BUILTIN_IDS)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_table_matches_registry(env_id):
    task = TASKS[env_id]
    if task is OPEN_ENDED_TASK:
        return
    assert task.step_limit == gym.spec(env_id).max_episode_steps
    # The other namespaces need JAX, and the v4 tasks share their rows with v5.
    if "/" not in env_id and (env_id.replace("-v4", "-v5") == env_id or env_id == "Taxi-v4"):
        with gym.make(env_id) as env:
            assert (getattr(env.action_space, "n", None) or env.action_space.shape[0]) in task.action_counts
            assert not task.feature_counts or env.observation_space.shape[0] in task.feature_counts


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_table_gives_true_outcomes(case):
    agent, true_outcomes = play_case(case)
    assert set(true_outcomes) >= CASES[case][-1]
    assert list_judgements(agent) == [(outcome, "task") for outcome in true_outcomes]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_heuristic_never_contradicts_table(case):
    agent, true_outcomes = play_case(case)
    judgements = list_judgements(rename_env(agent, "Other-v0"))
    for judgement, true_outcome in zip(judgements, true_outcomes, strict=True):
        assert judgement in ((true_outcome, "reward"), ("unknown", "none"))
    assert any(judgement.outcome == "unknown" for judgement in judgements) == (case in PARTLY_UNKNOWN_CASES)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Reacher-v5", "Wildfire-v0", "SWM-v0"])
def test_open_ended_tasks_are_unknown_under_any_id(env_id):
    agent, _ = play_episodes(env_id, [None] * 3, has_survived)
    assert set(list_outcomes(agent)) == set(list_outcomes(rename_env(agent, "Other-v0"))) == {"unknown"}


def test_car_leaving_playfield_is_failure():
    def drive_off(env, observation):
        env.car.hull.position = (400, 400)
        return np.zeros(3)

    agent, _ = play_episodes("CarRacing-v3", [drive_off], has_survived)
    assert list_judgements(agent) == [("failure", "task")]


def test_survival_is_unknown_without_unhealthy_termination():
    env_args = {"terminate_when_unhealthy": False, "max_episode_steps": 300}
    agent, true_outcomes = play_episodes("Hopper-v5", [repeat_action(np.zeros(3))], is_healthy, **env_args)
    assert (true_outcomes, list_outcomes(agent)) == (["timeout"], ["unknown"])


def test_lake_is_unknown_if_goal_and_hole_have_equal_rewards():
    agent, _ = play_episodes("FrozenLake-v1", [None] * 3, is_on_goal_tile, reward_schedule=(0, 0, -1))
    assert set(list_outcomes(agent)) == {"unknown"}
