"""Rollout collection and policy evaluation in vector environments, for training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.raw_reward_monitor import get_step_limit
from rlvisitor.analysis.envs.space_specs import Env, cast_actions, iter_leaf_spaces
from rlvisitor.analysis.envs.wrappers import apply_wrappers

# The time limit of an environment that has no `max_episode_steps`.
TRAINING_STEP_CAP = 1000
# The largest `num_envs` of an environment that has no batched implementation.
MAX_UNBATCHED_ENVS = 20

BatchPolicy = Callable[[Observation], tuple[Array, Array]]
"""Maps states to the actions for the environment, and the same actions as the learner represents them."""


class PendulumVectorEnv(VectorEnv[Array, Array, Array]):
    """A batched Pendulum-v1, which Gymnasium lacks. All episodes are truncated at the same step."""

    EPISODE_LENGTH = 200

    def __init__(self, num_envs: int) -> None:
        single_env = gym.make("Pendulum-v1")
        self.num_envs = num_envs
        self.single_observation_space = single_env.observation_space
        self.single_action_space = single_env.action_space
        self.action_space = batch_space(single_env.action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform([-np.pi, -1], [np.pi, 1], (self.num_envs, 2)).T
        self._t = 0
        return self._get_observations(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        all_false = np.zeros(self.num_envs, np.bool_)
        if self._t == self.EPISODE_LENGTH:
            return self.reset()[0], np.zeros(self.num_envs), all_false, all_false, {}
        torque = actions[:, 0].clip(-2, 2)
        cost = ((self.angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * self.speed**2 + 0.001 * torque**2
        self.speed = (self.speed + (15 * np.sin(self.angle) + 3 * torque) * 0.05).clip(-8, 8)
        self.angle, self._t = self.angle + self.speed * 0.05, self._t + 1
        return self._get_observations(), -cost, all_false, all_false | (self._t == self.EPISODE_LENGTH), {}

    def _get_observations(self) -> Array:
        return np.array([np.cos(self.angle), np.sin(self.angle), self.speed], np.float32).T


BATCHED_ENV_FACTORIES: dict[str, Callable[[int], Any]] = {
    "Pendulum-v1": PendulumVectorEnv,
    "CartPole-v1": partial(gym.make_vec, "CartPole-v1", vectorization_mode="vector_entry_point"),
}


def make_training_env(config: EnvConfig, trust: bool) -> Env:
    """Create the wrapped environment of `config`, with a time limit and without rendering."""
    env = apply_wrappers(registry.make_env(config, trust, enable_rendering=False), config.wrappers, trust)
    return env if get_step_limit(env) else gym.wrappers.TimeLimit(env, TRAINING_STEP_CAP)


@dataclass(frozen=True)
class RolloutBatch:
    """Transitions in arrays of shape (T, num_envs, ...). `states` has T + 1 rows."""

    states: Observation
    policy_actions: Array
    """The second result of the `BatchPolicy`."""
    rewards: Array
    terminated: Mask
    dones: Mask
    """Terminated or truncated."""
    valid_mask: Mask
    """False for the autoreset step that follows the end of an episode."""


class RolloutCollector:
    """A runner of policies in vector environments.

    Args:
        seed: The seed of the first reset in `collect`.
        batched: Whether to use `BATCHED_ENV_FACTORIES`, if it has the id and `config` sets nothing else.

    Attributes:
        total_steps: The environment steps so far, of both collection and evaluation.
    """

    def __init__(self, config: EnvConfig, seed: int, trust: bool = False, batched: bool = True) -> None:
        self._config, self._trust, self._seed = config, trust, seed
        self._batched_factory = (
            BATCHED_ENV_FACTORIES.get(config.id) if batched and config == EnvConfig(id=config.id) else None
        )
        self._vector_envs: dict[tuple[str, int], Any] = {}
        self._last_states_and_dones: tuple[Observation, Mask] | None = None
        self.total_steps = 0

    @property
    def is_batched(self) -> bool:
        return self._batched_factory is not None

    def collect(self, policy: BatchPolicy, step_count: int, env_count: int) -> RolloutBatch:
        """Collect about `step_count` steps over up to `env_count` environments, continuing the last call."""
        envs = self._get_vector_env("training", env_count)
        states, dones = self._last_states_and_dones or (
            _split_observations(envs, envs.reset(seed=self._seed)[0]),
            np.zeros(envs.num_envs, np.bool_),
        )
        state_history, transitions = [states], []
        for _ in range(max(1, step_count // envs.num_envs)):
            actions, policy_actions = policy(states)
            observations, rewards, terminated, truncated, _ = envs.step(_cast_batch_actions(envs, actions))
            transitions.append((policy_actions, rewards, terminated, terminated | truncated, ~dones))
            states, dones = _split_observations(envs, observations), terminated | truncated
            state_history.append(states)
        self._last_states_and_dones = states, dones
        batch = RolloutBatch(
            {key: np.array([row[key] for row in state_history]) for key in states},
            *map(np.array, zip(*transitions, strict=True)),
        )
        if not all(np.isfinite(values).all() for values in (batch.rewards, *batch.states.values())):
            raise VisitorError(f"{self._config.id} returned NaN or infinity as an observation or a reward.")
        self.total_steps += int(batch.valid_mask.sum())
        return batch

    def evaluate_policy(self, policy: BatchPolicy, episode_count: int, seed: int) -> Array:
        """Return the undiscounted returns of `episode_count` episodes, whose initial states `seed` fixes."""
        envs, batch_returns = self._get_vector_env("evaluation", episode_count), []
        for seed_offset in range(0, episode_count, envs.num_envs):
            observations = envs.reset(seed=seed + seed_offset)[0]
            returns, is_running = np.zeros(envs.num_envs), np.ones(envs.num_envs, np.bool_)
            while is_running.any():
                actions = _cast_batch_actions(envs, policy(_split_observations(envs, observations))[0])
                observations, rewards, terminated, truncated, _ = envs.step(actions)
                returns, is_running = returns + is_running * rewards, is_running & ~(terminated | truncated)
                self.total_steps += envs.num_envs
            batch_returns.append(returns)
        return np.concatenate(batch_returns)[:episode_count]

    def close(self) -> None:
        for envs in self._vector_envs.values():
            envs.close()

    def _get_vector_env(self, purpose: str, env_count: int) -> Any:
        num_envs = env_count if self._batched_factory else min(env_count, MAX_UNBATCHED_ENVS)
        if (purpose, num_envs) not in self._vector_envs:
            self._vector_envs[purpose, num_envs] = (
                self._batched_factory(num_envs)
                if self._batched_factory
                else SyncVectorEnv([partial(make_training_env, self._config, self._trust)] * num_envs)
            )
        return self._vector_envs[purpose, num_envs]


def _cast_batch_actions(envs: Any, actions: Array) -> Array:
    space = envs.single_action_space
    return cast_actions(actions, space).reshape(envs.num_envs, *space.shape)


def _split_observations(envs: Any, observations: Any) -> Observation:
    """Convert a vector environment's `observations` to one array per observation part."""
    return {
        ".".join(map(str, key_path)): np.asarray(reduce(getitem, key_path, observations))
        for key_path, _ in iter_leaf_spaces(envs.single_observation_space)
    }
