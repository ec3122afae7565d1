"""An environment that ignores its seed. Importing this module registers it."""

import gymnasium as gym
import numpy as np

ENV_ID = "EntropyWalk-v0"


class EntropyWalk(gym.Env):
    """Every observation comes from OS entropy, and there is no render mode."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._rng = np.random.default_rng()
        return self.step(0)[0], {}

    def step(self, action):
        return self._rng.uniform(-1, 1, 4).astype(np.float32), 1.0, False, False, {}


gym.register(ENV_ID, EntropyWalk, max_episode_steps=20)
