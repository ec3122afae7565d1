"""Minimal environments and policies with known results."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """A 1-D walk to position `length`. Like some real environments, it reuses its observation and info.

    The observation is the position and the seed. Step t has reward t + 1, and its frame is filled with t.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, length=10, render_mode="rgb_array"):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.render_mode = render_mode
        self.length = length
        self.observation = np.zeros(2, np.float32)
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.observation[:] = 0, seed or 0
        return self.observation, {}

    def step(self, action):
        self.t += 1
        self.observation[0] += action
        self.info.update(
            fuel=100 - self.t, parts={"speed": np.float32(action)}, note="text", vector=np.ones(3)
        )
        return self.observation, float(self.t), bool(self.observation[0] >= self.length), False, self.info

    def render(self):
        return np.full((12, 16, 3), self.t % 256, np.uint8)


class Noise(gym.Env):
    """Random observations from any space, for twelve steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t == 12, False, {}


def move_right(observation):
    return 1


def move_with_q_values(observation):
    """Move right, and report Q-values whose gap peaks at positions 30 and 70 on every seed."""
    return 1, {"q_values": [0, {30: 9, 70: 5}.get(int(observation[0]), 1)]}


def balance_pole(state):
    """Balance CartPole for all 500 steps with a linear controller."""
    return int(np.dot(state, [0.1, 0.5, 10, 2]) > 0)


class Track(gym.Env):
    """A 1-D track with the actions left, right and stay, which terminates at cell 200.

    The first visit to every fifth cell has reward 1. Each step at the cell `trap` has reward -20.
    """

    def __init__(self, trap=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.trap = trap

    def reset(self, *, seed=None, options=None):
        self.cell = self.furthest = 0
        return np.float32([0]), {}

    def step(self, action):
        self.cell += (-1, 1, 0)[action]
        reward = (self.cell > self.furthest and self.cell % 5 == 0) - 20 * (self.cell == self.trap)
        self.furthest = max(self.cell, self.furthest)
        return np.float32([self.cell]), float(reward), self.cell == 200, False, {}


class Dot(gym.Env):
    """A red square at a random position in an odd-sized image, regardless of the action."""

    observation_space, action_space = spaces.Box(0, 255, (37, 41, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        image, (y, x) = np.zeros((37, 41, 3), np.uint8), 6 * self.np_random.integers(5, size=2)
        image[y : y + 6, x : x + 6, 0] = 255
        return image, 0.0, False, False, {}


def create_linear_policy(*weights):
    """Return a two-action torch policy that takes action 1 where weights · state > 0."""
    import torch

    layer = torch.nn.Linear(len(weights), 2, bias=False)
    layer.weight.data = torch.tensor([[0.0] * len(weights), weights])
    return layer
