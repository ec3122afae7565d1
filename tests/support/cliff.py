"""An environment whose critical step is known by construction."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "continuous": spaces.Box(-1, 1, (2,), np.float32),
    "multi-discrete": spaces.MultiDiscrete([3, 2]),
}
BRAKE_ACTIONS = {"discrete": 2, "continuous": (1, -1), "multi-discrete": (2, 1)}


class Cliff(gym.Env):
    """An episode of `length` steps that fails, unless the agent starts to brake at one of `rescue_steps`.

    Args:
        brake_steps: The number of consecutive steps for which it must brake.
        delay: The number of steps by which any braking postpones the end.
        is_stochastic: If set, braking works where the step's random number is below 0.2, and an episode
            also succeeds if its last random number is above 0.5.
        ending: "flag" reports `is_success`, "none" reports nothing, and "timeout" truncates a failure.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        rescue_steps=(),
        length=20,
        actions="discrete",
        brake_steps=1,
        delay=0,
        is_stochastic=False,
        ending="flag",
        render_mode="rgb_array",
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
        self.action_space = ACTION_SPACES[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.end, self.brake_count, self.is_safe = 0, self.length, 0, False
        return np.float32([1, 0, 0]), {}

    def step(self, action):
        draw = self.np_random.random()
        is_braking = np.array_equal(action, BRAKE_ACTIONS[self.actions])
        self.brake_count = self.brake_count + 1 if is_braking else 0
        if is_braking:
            self.end = self.length + self.delay
            can_brake = (
                draw < 0.2 if self.is_stochastic else self.t + 1 - self.brake_steps in self.rescue_steps
            )
            self.is_safe |= can_brake and self.brake_count >= self.brake_steps
        self.t += 1
        is_done, info = self.t == self.end, {}
        is_success = self.is_safe or (self.is_stochastic and draw > 0.5)
        if is_done and self.ending != "none":
            info["is_success"] = is_success
        is_truncated = is_done and self.ending == "timeout" and not is_success
        reward = float(is_done and is_success and self.ending != "none")
        return np.float32([1, self.t, self.is_safe]), reward, is_done and not is_truncated, is_truncated, info

    def render(self):
        return np.full((12, 16, 3), (self.t % 256, 255 * self.is_safe, 0), np.uint8)
