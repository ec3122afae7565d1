"""Helpers that convert policy files in the test's own process."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.policy_files.candidates import format_open_options
from rlvisitor.analysis.agents.policy_files.formats import detect_format, open_policy
from rlvisitor.analysis.agents.policy_reader import Spaces
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.space_specs import describe_actions, describe_observations

FIXTURES = Path(__file__).parents[1] / "data" / "policies"
REAL_POLICIES = Path(__file__).parents[3] / "shared" / "real" / "policies"


def make_spaces(observation_space, action_space):
    parts = describe_observations(observation_space)
    return Spaces(parts, describe_actions(action_space, None), {part.key: part.shape for part in parts})


CARTPOLE = make_spaces(gym.spaces.Box(-9, 9, (4,)), gym.spaces.Discrete(2))
PENDULUM = make_spaces(gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-2, 2, (1,)))


def load_policy_agent(file, spaces, trust=False, **options):
    """Convert `file`, and return its network and its agent."""
    options = NetworkOptions(**options)
    with wrap_load_errors(file):
        reader = open_policy(file, detect_format(file), options, trust)
        if len(candidates := reader.list_candidates(spaces, options)) > 1:
            raise VisitorError(f"Pass {format_open_options(candidates)}.")
        network = reader.build_network(spaces, candidates[0])
        if network.verify:
            network = replace(network, notes=(*network.notes, network.verify(spaces.make_examples())))
    spec = AgentSpec(
        kind="module",
        name="",
        run="",
        env=EnvConfig(id=""),
        observation=spaces.observation,
        action=spaces.action,
    )
    return network, load_agent(spec, network.files, trust=False)


def run_policy_file(file, spaces, observations, trust=False, rngs=None, **options):
    """Convert `file`, and return its network and its output for the raw `observations`."""
    network, agent = load_policy_agent(file, spaces, trust, **options)
    batch = (
        observations
        if isinstance(observations, dict)
        else {DEFAULT_OBSERVATION_KEY: np.asarray(observations)}
    )
    if normaliser := Normaliser.from_files(network.files):
        batch = normaliser(batch)
    return network, agent.act(batch, None, rngs)


def build_mlp(*sizes, activation=nn.ReLU):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def build_cartpole_controller():
    """Return a network that balances CartPole with ReLU, and pushes the wrong way with tanh or ELU."""
    network, gains = build_mlp(4, 2, 2), torch.tensor([0.1, 0.3, 3.0, 1.0])
    # Only ReLU silences the second unit, whose input is always negative.
    network[0].weight.data, network[0].bias.data = torch.stack([gains, gains * 0]), torch.tensor([5.0, -5.0])
    network[2].weight.data, network[2].bias.data = (
        torch.tensor([[0, 0], [1.0, 50.0]]),
        torch.tensor([0, -5.0]),
    )
    return network


class GatedNetwork(nn.Module):
    """A network that no layout describes."""

    def __init__(self, observation_space, width=3):
        super().__init__()
        self.gate, self.content = (nn.Linear(observation_space.shape[0], width) for _ in range(2))
        self.head = nn.Linear(width, 2)

    def forward(self, observations):
        return self.head(self.gate(observations).sigmoid() * self.content(observations))
