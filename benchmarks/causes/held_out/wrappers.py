"""Wrappers that the configs of the held-out runs name."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class RecordSuccess(gym.Wrapper):
    """Sets `is_success` in a task that terminates only at its goal."""

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, {**info, "is_success": terminated}


class MountainCarShaping(gym.Wrapper):
    """Adds a bonus for speed, and a potential-based one for mechanical energy."""

    def __init__(self, env: gym.Env, speed_weight: float = 0.0, energy_weight: float = 0.0) -> None:
        super().__init__(env)
        self.speed_weight, self.energy_weight = speed_weight, energy_weight

    def compute_energy(self) -> float:
        position, velocity = self.unwrapped.state
        return float(velocity**2 / 2 + self.unwrapped.gravity * math.sin(3 * position) / 3)

    def step(self, action: Any) -> StepResult:
        previous_energy = self.compute_energy()
        observation, reward, terminated, truncated, info = self.env.step(action)
        terms = {"reward_time": 0.01 * float(reward)}
        if self.speed_weight:
            terms["reward_speed"] = self.speed_weight * abs(float(observation[1]))
        if self.energy_weight:
            terms["reward_energy"] = self.energy_weight * (self.compute_energy() - previous_energy)
        return observation, sum(terms.values()), terminated, truncated, {**info, **terms}


class RandomCartVelocity(gym.Wrapper):
    """Starts CartPole's cart at a uniformly random velocity within ±`velocity_limit`."""

    observation_names = ("cart position", "cart velocity", "pole angle", "pole angular velocity")

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.velocity_limit = 1.8

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        state = self.unwrapped.state
        state[1] = self.np_random.uniform(-self.velocity_limit, self.velocity_limit)
        return np.array(state, np.float32), info


class ScaleAction(gym.ActionWrapper):
    """Multiplies actions in [-1, 1] by `action_scale`."""

    def __init__(self, env: gym.Env, action_scale: float = 1.0) -> None:
        super().__init__(env)
        self.action_scale = action_scale
        self.action_space = Box(-1, 1, env.action_space.shape, np.float32)

    def action(self, action: np.ndarray) -> np.ndarray:
        return self.action_scale * action


class PadObservation(gym.ObservationWrapper):
    """Pads the observation with zeros to the 24 features that the tasks of a multi-task suite share."""

    FEATURE_COUNT = 24

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = Box(-np.inf, np.inf, (self.FEATURE_COUNT,), np.float32)
        self.padding = np.zeros(self.FEATURE_COUNT - env.observation_space.shape[0], np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, self.padding])
