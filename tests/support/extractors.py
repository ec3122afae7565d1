"""Importable feature extractors with the same parameters and different outputs."""

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class TanhExtractor(BaseFeaturesExtractor):
    """The same definition as `ScriptExtractor`, which the format 2 fixture holds as bytecode."""

    def __init__(self, observation_space, features_dim=6):
        super().__init__(observation_space, features_dim)
        self.linear = torch.nn.Linear(4, features_dim)

    def forward(self, observations):
        return torch.tanh(3 * self.linear(observations))


class ReluExtractor(TanhExtractor):
    def forward(self, observations):
        return torch.relu(self.linear(observations))
