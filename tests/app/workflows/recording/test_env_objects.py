"""The arguments of an environment object are part of its episodes' condition."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor import RecordEpisodes
from rlvisitor.analysis.envs.object_arguments import read_object_arguments


class WeightedEnv(gym.Env):
    """Three steps, each with the reward `weight`."""

    observation_space = gym.spaces.Box(0, 3, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, weight=1.0, position=0, seed=None, api_key=None, options=None):
        self.weight, self.position, self.seed = weight, position, seed
        self.api_key, self.options = api_key, options

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += 1
        return np.full(1, self.position, np.float32), self.weight, self.position == 3, False, {}


def select_first_action(_observation):
    return 0


@pytest.fixture
def env_id(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Weighted-v0", WeightedEnv, kwargs={"weight": 2})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return spec.id


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"weight": 1, "position": 2, "seed": 3, "api_key": "abc"}, {}),
        ({"weight": np.float32(2)}, {"weight": 2}),
        ({"options": {"goal": (1, 2)}}, {"options": {"goal": (1, 2)}}),
        ({"options": {"password": "abc"}}, {}),
        ({"options": "/home/user/runs"}, {}),
        ({"options": np.zeros(2), "weight": np.inf}, {}),
    ],
)
def test_constructor_arguments(arguments, expected):
    assert read_object_arguments(WeightedEnv(**arguments)) == expected


def test_registered_arguments_are_omitted(env_id):
    assert read_object_arguments(gym.make(env_id, weight=2)) == {}
    assert read_object_arguments(gym.make(env_id, weight=1)) == {"weight": 1}


@pytest.mark.parametrize("is_registered", [False, True])
def test_agents_with_different_weights_are_not_ranked(workspace, env_id, is_registered):
    envs = [gym.make(env_id, weight=w) if is_registered else WeightedEnv(w) for w in (3, 20)]
    agents = [workspace.record(select_first_action, env, frames=False)[0] for env in envs]
    [pair] = workspace.compare(*agents).pairs
    assert pair.duel is None
    assert "different reward functions (weight=3 against weight=20)" in pair.sentence


def test_one_agent_has_a_condition_for_each_weight(workspace):
    env = WeightedEnv()
    for seed, weight in enumerate((1.0, 1.0, 5.0)):
        env.weight = weight
        workspace.record(select_first_action, env, episodes=1, seed=seed, name="agent", frames=False)
    [agent] = workspace.agents()
    assert {group.name: group.returns for group in agent.conditions} == {
        "as recorded": [3, 3],
        "as recorded, weight=5": [15],
    }


def test_training_loops_with_different_weights_are_not_pooled(workspace):
    for weight in (1, 5):
        with RecordEpisodes(WeightedEnv(weight), workspace, name="training", frames=False) as env:
            env.reset()
            for _ in range(3):
                env.step(0)
    [agent] = workspace.agents()
    assert {group.name: group.returns for group in agent.conditions} == {
        "as recorded": [3],
        "as recorded, weight=5": [15],
    }


def test_vector_has_the_arguments_that_its_sub_environments_share(workspace):
    vector = gym.vector.SyncVectorEnv([partial(WeightedEnv, weight, options=7) for weight in (2, 4)])
    with closing(RecordEpisodes(vector, workspace, frames=False)) as env:
        env.reset()
        for _ in range(3):
            env.step(np.zeros(2, int))
    [[group]] = [agent.conditions for agent in workspace.agents()]
    assert (group.name, group.mean_return) == ("as recorded, options=7", 9)
