"""A custom environment that is not registered, and whose every result is known."""

import gymnasium as gym
import numpy as np

LEFT, RIGHT = 0, 1


class Corridor(gym.Env):
    """Walk right to the goal at `length`, from cell 1 or 2. Cell 0 is a pit."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_names = ("position", "time")
    action_names = ("left", "right")
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 20, (2,), np.float32)

    def __init__(self, length=4, render_mode=None):
        self.length, self.render_mode = length, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = int(self.np_random.integers(1, 3)), 0
        return np.float32([self.position, 0]), {}

    def step(self, action):
        self.position += 1 if action == RIGHT else -1
        self.time += 1
        is_success = self.position == self.length
        info = {"is_success": is_success, "reward_goal": 10.0 * is_success, "reward_time": -1.0}
        observation, reward = np.float32([self.position, self.time]), 10.0 * is_success - 1
        return observation, reward, is_success or self.position == 0, self.time == 20, info

    def render(self):
        frame = np.zeros((8, 8, 3), np.uint8)
        frame[:, self.position] = 255
        return frame


def make_long_corridor(length=6):
    return gym.wrappers.TimeLimit(Corridor(length), 10)
