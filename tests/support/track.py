"""A track with selectable reward terms, and runs of one-split trees whose behaviour on it is known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.trees.agent import serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from tests.support.held_objects import release_held_objects
from tests.support.step_tables import make_agent_spec

ENV_ID = "RewardTrack-v0"
GOAL, STEP_LIMIT = 12, 60
LEFT, STAY, RIGHT = range(3)
# A policy is a threshold on the position, the action up to it, and the action beyond it.
IDLE = (0, STAY, STAY)
FINISH = (0, RIGHT, RIGHT)
OSCILLATE = (6, RIGHT, LEFT)
STOP_HALFWAY = (6, RIGHT, STAY)
STOP_AT_GOAL = (GOAL - 2, RIGHT, STAY)
FALL = (0, LEFT, LEFT)


class Track(gym.Env):
    """Positions from a pit at 0 to `GOAL`, which both terminate. An episode starts at 1, 2 or 3.

    Args:
        terms: The weight of each term in the reward.
        log_terms: Whether `info` has the terms.
        log_success: Whether `info` has `is_success`.
    """

    def __init__(self, terms, log_terms=True, log_success=True, render_mode=None):
        self.observation_space = spaces.Box(0, GOAL, (1,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.terms, self.log_terms, self.log_success = terms, log_terms, log_success

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(1, 4))
        return np.array([self.position], np.float32), {}

    def step(self, action):
        self.move = int(action) - 1
        self.position += self.move
        values = {
            "progress": max(self.move, 0),
            "potential": self.move,
            "proximity": self.position / GOAL,
            "alive": 1,
            "time": -1,
            "goal": self.position == GOAL,
            "crash": -(self.position == 0),
        }
        terms = {f"reward_{name}": float(weight * values[name]) for name, weight in self.terms.items()}
        info = terms if self.log_terms else {}
        info = info | ({"is_success": self.position == GOAL} if self.log_success else {})
        return (
            np.array([self.position], np.float32),
            sum(terms.values()),
            self.position in (0, GOAL),
            False,
            info,
        )


class ProgressShaping(gym.Wrapper):
    """Adds an unlogged reward for each step to the right."""

    def step(self, action):
        observation, reward, *others = self.env.step(action)
        return observation, reward + max(self.unwrapped.move, 0), *others


gym.register(ENV_ID, Track, max_episode_steps=STEP_LIMIT)


def add_tree_run(workspace, policies, is_shaped=False, **env_args):
    """Store a checkpoint without episodes for each of `policies`, and return their ids."""
    wrappers = (WrapperConfig(path=f"{__name__}.ProgressShaping"),) if is_shaped else ()
    agent_ids = []
    for index, (threshold, low_action, high_action) in enumerate(policies):
        leaves = {"left": {"value": [low_action]}, "right": {"value": [high_action]}}
        tree = Tree.from_dict({"feature": 0, "threshold": threshold + 0.5, **leaves})
        spec = make_agent_spec(
            f"step {index}",
            kind="tree",
            training_step=index,
            env=EnvConfig(id=ENV_ID, arguments=env_args, wrappers=wrappers),
            observation=(ObservationPart(kind="vector", shape=(1,)),),
            action=ActionSpec(kind="discrete", names=("LEFT", "STAY", "RIGHT")),
        )
        agent_ids.append(workspace.store.add_agent(spec, serialise_tree(tree)))
    return agent_ids


def record_function_run(workspace, policies, episodes=5, **env_args):
    """Record each of `policies` as a function, whose policy is not stored, and return the agents' ids."""
    agent_ids = []
    for index, (threshold, *actions) in enumerate(policies):

        def select_action(observation, threshold=threshold, actions=actions):
            return actions[int(observation[0] > threshold)]

        env = gym.make(ENV_ID, **env_args)
        (agent,) = workspace.record(
            select_action, env, episodes=episodes, step=index, name="run", frames=False
        )
        release_held_objects(agent.spec)
        agent_ids.append(agent.id)
    return agent_ids
