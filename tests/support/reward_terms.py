"""An environment with known reward terms, remainder and outcomes."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CRASH_PENALTY = -50.0
STEP_PENALTY = -0.25


class Delivery(gym.Env):
    """An episode of `length + seed` steps. It ends in a crash if the seed is in `crash_seeds`.

    The logged terms are the action times `progress_scale`, and a bonus of 10 on the last step of a success.
    `STEP_PENALTY` and `CRASH_PENALTY` are not logged.
    """

    def __init__(self, length=4, crash_seeds=(), progress_scale=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.length, self.crash_seeds, self.progress_scale = length, crash_seeds, progress_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode_seed, self.total = 0, seed or 0, 0.0
        return np.array([0, self.episode_seed], np.float32), {}

    def step(self, action):
        self.t += 1
        is_last_step = self.t == self.length + self.episode_seed
        is_crash = is_last_step and self.episode_seed in self.crash_seeds
        info = {"reward_progress": self.progress_scale * float(action)}
        if is_last_step and not is_crash:
            info["reward_goal"] = 10.0
        reward = sum(info.values()) + STEP_PENALTY + CRASH_PENALTY * is_crash
        self.total += reward
        info |= {"is_success": is_last_step and not is_crash, "reward_so_far": self.total}
        return np.array([self.t, self.episode_seed], np.float32), reward, is_last_step, False, info
