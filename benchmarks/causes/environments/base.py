"""The base class of the benchmark's environments."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Transition(NamedTuple):
    """The result of one action."""

    reward_terms: dict[str, float]
    """Summed to the reward, and logged in `info`."""
    is_success: bool = False
    is_failure: bool = False


class ScalarEnv(gym.Env):
    """An environment whose state is Python floats, which step faster than small arrays.

    The observation holds the attributes that `observation_names` lists.
    """

    observation_names: tuple[str, ...]
    is_survival_task = False
    """Whether an episode succeeds by reaching its time limit."""

    def __init__(self, action_space: gym.Space) -> None:
        self.action_space = action_space
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.observation_names),), np.float32)

    def sample_start_state(self) -> None:
        raise NotImplementedError

    def apply_action(self, action: Any) -> Transition:
        raise NotImplementedError

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.np_random.random()

    def get_observation(self) -> np.ndarray:
        return np.array([getattr(self, name) for name in self.observation_names], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.sample_start_state()
        return self.get_observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        terms, is_success, is_failure = self.apply_action(action)
        info = {**terms, "is_success": not is_failure if self.is_survival_task else is_success}
        return self.get_observation(), sum(terms.values()), is_success or is_failure, False, info


def clip_value(value: float, limit: float = 1.0) -> float:
    return max(-limit, min(limit, float(value)))
