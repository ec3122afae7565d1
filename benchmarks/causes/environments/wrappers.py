"""Wrappers that the runs' configs name."""

from typing import Any

import gymnasium as gym


class FrameSkip(gym.Wrapper):
    """Repeats each action for `skip` steps, and sums the rewards."""

    def __init__(self, env: gym.Env, skip: int = 4) -> None:
        super().__init__(env)
        self.skip = skip

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total_reward = 0.0
        for _ in range(self.skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total_reward += float(reward)
            if terminated or truncated:
                break
        return observation, total_reward, terminated, truncated, info


class ClipObservation(gym.ObservationWrapper):
    """Clips each feature to ±`limit`."""

    def __init__(self, env: gym.Env, limit: float = 10.0) -> None:
        super().__init__(env)
        self.limit = limit

    def observation(self, observation: Any) -> Any:
        return observation.clip(-self.limit, self.limit)
