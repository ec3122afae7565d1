"""An environment whose failing start states are known by construction."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FAILURE_CONDITIONS = {
    "never": lambda start, hidden: False,
    "always": lambda start, hidden: True,
    "threshold": lambda start, hidden: start[1] > 0.4,
    "rare": lambda start, hidden: start[2] < -0.96,
    "hidden": lambda start, hidden: hidden > 0.4,
}
_unseeded_resets = itertools.count()


class StartStateEnv(gym.Env):
    """An episode of `length` steps that fails if `condition` holds, unless the first action is 1.

    The observation has three uniform features, a noisy copy of feature 1, and a feature that is 0 at the
    start and drifts with a hidden parameter.

    Args:
        condition: A key of `FAILURE_CONDITIONS`.
        signal: "flag" reports `is_success`, "return" only lowers the rewards of a failure, and "smooth"
            has rewards that are linear in feature 1.
        logs_hidden: Whether `info` has the hidden parameter, as "wind".
        ignores_seed: Whether each reset draws new random numbers.
    """

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (5,), np.float32), spaces.Discrete(2)

    def __init__(self, condition="threshold", length=4, signal="flag", logs_hidden=False, ignores_seed=False):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=10**9 + next(_unseeded_resets) if self.ignores_seed else seed)
        *start, self.hidden = self.np_random.uniform(-1, 1, 4)
        self.state = np.float32([*start, start[1] + self.np_random.normal(0, 0.15), 0])
        self.is_failure, self.t = FAILURE_CONDITIONS[self.condition](start, self.hidden), 0
        return self.state.copy(), {}

    def step(self, action):
        self.is_failure = bool(self.is_failure and (self.t > 0 or action == 0))
        self.t += 1
        self.state[4] += self.hidden
        is_done = self.t == self.length
        info = {"wind": self.hidden} if self.logs_hidden else {}
        if self.signal == "flag":
            info["is_success"] = is_done and not self.is_failure
            return self.state.copy(), float(info["is_success"]), is_done, False, info
        reward = self.state[1] if self.signal == "smooth" else self.state[0] / 10 - self.is_failure
        return self.state.copy(), float(reward), False, is_done, info


def create_constant_policy(action, bias=1.0):
    """Return a torch policy for `StartStateEnv` that always takes `action`. `bias` changes only its id."""
    import torch

    layer = torch.nn.Linear(5, 2)
    layer.weight.data.zero_()
    layer.bias.data = bias * torch.eye(2)[action]
    return layer
