"""A contextual bandit, and a network with two hidden layers that solves it."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

CUE_TASK_ID = "CueTask-v0"


class CueTask(gym.Env):
    """Ten steps that reward the sign of feature 0. Feature 1 is noise, and feature 2 is constant."""

    observation_space, action_space = spaces.Box(-1, 1, (3,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.sample_observation(), {}

    def step(self, action):
        self.t += 1
        reward = float(action == (self.cue > 0))
        return self.sample_observation(), reward, False, self.t == 10, {}

    def sample_observation(self):
        self.cue = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return np.array([self.cue, self.np_random.uniform(-1, 1), 0.5], np.float32)


gym.register(CUE_TASK_ID, CueTask)


def create_network(activation=torch.nn.ReLU):
    """Return random hidden layers "0" and "2", with an output layer that is fitted to feature 0."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        layers = [torch.nn.Linear(3, 32), activation(), torch.nn.Linear(32, 32), activation()]
        network = torch.nn.Sequential(*layers, torch.nn.Linear(32, 2, bias=False))
        states = 2 * torch.rand(256, 3) - 1
        targets = torch.column_stack([-states[:, 0], states[:, 0]])
        network[4].weight.copy_((torch.linalg.pinv(network[:4](states), rtol=1e-3) @ targets).T)
    return network.requires_grad_(False)


def record_run(workspace, *networks, env=CUE_TASK_ID):
    """Record `networks` as the checkpoints of one run, and return their agent ids."""
    return [
        workspace.record(network, env, name="run", step=100 * number, episodes=8, frames=False)[0].id
        for number, network in enumerate(networks, 1)
    ]
