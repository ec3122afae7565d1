"""A task whose optimal policy is a stump, with arguments and wrappers that break it in known ways."""

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE, Normaliser
from rlvisitor.analysis.trees.agent import serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from tests.support.step_tables import make_agent_spec

STEP_COUNT = 20


class MatchTask(gym.Env):
    """Observes `offset` ± 1, and pays `unit` for the matching action and `-unit` for the other."""

    def __init__(self, offset=0.0, unit=1.0, is_reversed=False):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.offset, self.unit, self.is_reversed = offset, unit, is_reversed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = self.match_count = 0
        return self.draw_observation(), {}

    def step(self, action):
        is_match = (action == self.cue) != self.is_reversed
        self.step_count += 1
        self.match_count += is_match
        reward = self.unit if is_match else -self.unit
        return self.draw_observation(), reward, self.step_count == STEP_COUNT, False, {}

    def draw_observation(self):
        self.cue = self.np_random.integers(2)
        return np.array([self.offset + 2 * self.cue - 1], np.float32)


class JudgedMatchTask(MatchTask):
    """An episode succeeds if it has `STEP_COUNT` matches."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": self.match_count == STEP_COUNT}


class EasyMatchTask(MatchTask):
    """One match is a success, so random actions succeed too."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": self.match_count > 0}


def reverse_first_actions(env, reversed_count=0):
    return gym.wrappers.TransformAction(
        env,
        lambda action: 1 - action if env.unwrapped.step_count < reversed_count else action,
        env.action_space,
    )


def shift_observation(env, shift=0.0):
    return gym.wrappers.TransformObservation(env, lambda values: values + shift, env.observation_space)


def reverse_after_noops(env, noop_max=0):
    """Stands for a start state that the policy has never seen."""
    return gym.wrappers.TransformAction(
        env, lambda action: 1 - action if noop_max else action, env.action_space
    )


gym.register("MatchTask-v0", MatchTask)
gym.register("JudgedMatchTask-v0", JudgedMatchTask)
gym.register("UnrewardedMatchTask-v0", MatchTask, kwargs={"unit": 0.0})
gym.register("FaultyMatchTask-v0", lambda **_arguments: 1 / 0)
gym.register("FaultyMatchTask-v1", MatchTask)
gym.register("EasyMatchTask-v0", EasyMatchTask)
gym.register("VersionedMatchTask-v0", MatchTask)
gym.register("VersionedMatchTask-v1", MatchTask, kwargs={"offset": 5.0})


def make_wrapper(function, **arguments):
    return WrapperConfig(path=f"{__name__}.{function.__name__}", arguments=arguments)


def add_match_agent(
    store, env_id="MatchTask-v0", wrappers=(), mean=None, logged=None, step=1, threshold=0.0, **arguments
):
    """Store the stump. `mean` is that of its normaliser, and `logged` is its logged return."""
    tree = Tree.from_dict(
        {"feature": 0, "threshold": threshold, "left": {"value": [0]}, "right": {"value": [1]}}
    )
    files = serialise_tree(tree)
    if mean is not None:
        files[NORMALISER_FILE] = Normaliser({"": np.array([mean])}, {"": np.ones(1)}, 10).to_bytes()
    logged_return = LoggedReturn(
        source="monitor.csv",
        low=logged or 0,
        high=logged or 0,
        deviation=1,
        episodes=10,
        may_be_beaten=False,
    )
    spec = make_agent_spec(
        f"{step} steps",
        kind="tree",
        training_step=step,
        env=EnvConfig(id=env_id, arguments=arguments, wrappers=wrappers),
        observation=(ObservationPart(kind="vector", shape=(1,)),),
        logged=None if logged is None else logged_return,
    )
    return store.add_agent(spec, files)
