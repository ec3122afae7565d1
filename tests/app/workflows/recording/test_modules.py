"""Tests of torch modules as agents, which are stored without their code and still support attribution."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.agents.graph import Graph, GraphModule, Operation
from tests.support.envs import Corridor, Noise

IMAGE_SPACE = spaces.Box(0, 255, (40, 36, 3), np.uint8)


class CnnActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(3, 4, 5, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.hidden, self.dropout = nn.Linear(120, 8), nn.Dropout()
        self.actor, self.critic = nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, x):
        x = torch.as_tensor(x, dtype=torch.float32)
        if x.dim() == 3:
            x = x[None]
        x = self.cnn(x.permute(0, 3, 1, 2) / 255.0)
        x = self.dropout(functional.relu(self.hidden(x.reshape(x.size(0), -1))))
        x += 1
        return self.actor(x), self.critic(x)


class DictGaussianPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.room_embedding, self.mean = nn.Embedding(4, 3), nn.Linear(5, 2)
        self.log_std = nn.Parameter(torch.tensor([[-1.0, -2.0]]))

    def forward(self, observations):
        mean = self.mean(
            torch.cat([self.room_embedding(observations["room"]), 1 - observations["speed"][..., :2]], dim=-1)
        )
        return Normal(mean, self.log_std.expand_as(mean).exp())


def open_first_episode(workspace, agents):
    return workspace.episode(agents[0].episodes[0].id)


def test_cnn_signals_match_module_and_stored_graph_supports_attribution(workspace):
    torch.manual_seed(0)
    module = CnnActorCritic()
    agents = workspace.record(
        module, Noise(IMAGE_SPACE, spaces.Discrete(3)), episodes=1, outputs=("logits", "value")
    )
    assert module.training
    episode = open_first_episode(workspace, agents)
    inputs = torch.tensor(
        episode.observations[:-1].transpose(0, 2, 3, 1), dtype=torch.float32, requires_grad=True
    )
    logits, values = module.eval()(inputs)
    np.testing.assert_allclose(episode.arrays["probabilities"], logits.softmax(1).detach(), atol=1e-5)
    np.testing.assert_allclose(episode.scalars["value"], values[:, 0].detach(), atol=1e-5)
    assert episode.arrays["activations"].shape == (12, 8)

    reopened_workspace = Workspace(workspace.store.root)
    assert reopened_workspace.layers(agents[0].id) == {
        "cnn_0": "Convolution 1 (4×12×11)",
        "hidden": "Dense 1 (8)",
        "actor": "Dense 2 (3)",
        "critic": "Critic's dense 1 (1)",
    }
    assert reopened_workspace.explain(episode.info.id, 0, "grad-cam-signed").parts[""].shape == (40, 36)
    attribution = reopened_workspace.explain(episode.info.id, 0, "integrated-gradients", "value").parts[""]
    assert attribution.sum() == pytest.approx((values[0] - module(0 * inputs[:1])[1]).item(), abs=2e-3)
    reopened_workspace.embed(source="activations", layer="cnn_0", method="pca")
    assert reopened_workspace.steps()["x"].notna().all()


def test_module_returns_distribution_for_dict_observations(workspace):
    env = Noise(spaces.Dict(room=spaces.Discrete(4), speed=spaces.Box(-1, 1, (3,))), spaces.Box(-9, 9, (2,)))
    episode = open_first_episode(workspace, workspace.record(DictGaussianPolicy(), env, episodes=1))
    np.testing.assert_allclose(episode.arrays["action_std"][0], np.exp([-1, -2]), rtol=1e-6)
    np.testing.assert_allclose(episode.actions, episode.arrays["action_mean"])
    assert workspace.explain(episode.info.id, 0).parts["speed"][2] == 0


def test_unnamed_output_is_not_q_values_and_stored_module_records_again(workspace):
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    [unnamed_agent] = workspace.record(module, gym.make("CartPole-v1"), episodes=1)
    assert set(open_first_episode(workspace, [unnamed_agent]).arrays) == {
        "observation",
        "actions",
        "activations",
    }
    named_agents = workspace.record(module, "CartPole-v1", episodes=1, outputs="q_values")
    assert "value" in open_first_episode(workspace, named_agents).scalars
    assert len(workspace.record(unnamed_agent.id, episodes=1, seed=9)[0].episodes) == 2


def test_module_with_data_dependent_branch_is_recorded_without_network(workspace):
    class Branching(nn.Module):
        def forward(self, x):
            return x * 0 + torch.tensor([0.0, 1.0] if x[:, 0].min() < 3 else [1.0, 0.0])

    with pytest.warns(UserWarning, match="reads a tensor's values"):
        agents = workspace.record(Branching(), Corridor, episodes=1, max_steps=5)
    assert open_first_episode(workspace, agents).actions.tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("module", "message"),
    [(nn.Linear(2, 5), r"shape \(batch, 2\), got \(1, 5\)"), (nn.Linear(3, 2), "calling the module.*failed")],
)
def test_module_with_mismatched_shapes_is_rejected(workspace, module, message):
    with pytest.raises(VisitorError, match=message):
        workspace.record(module, Corridor)
    assert workspace.agents() == []


@pytest.mark.parametrize("name", ["load", "save", "from_file", "__import__"])
def test_graph_module_rejects_unknown_operations(name):
    graph = Graph(
        operations=(Operation(namespace="torch", name=name, arguments=["x"], keywords={}),), outputs={}
    )
    with pytest.raises(VisitorError, match="cannot be stored"):
        GraphModule(graph, {})


def test_callable_may_return_signals_or_state(workspace):
    agents = workspace.record(
        lambda _: (torch.tensor([1]), {"q_values": [0, 2], "value": 2}), Corridor(2), episodes=1
    )
    assert open_first_episode(workspace, agents).arrays["q_values"][1].tolist() == [0, 2]
    assert workspace.record(lambda _: (np.array(1), None), Corridor(2), episodes=1)[0].steps == 2


class SoftActor(nn.Module):
    """An actor in the style of CleanRL's SAC."""

    def __init__(self):
        super().__init__()
        self.mean, self.log_std = nn.Linear(3, 1), nn.Linear(3, 1)
        self.register_buffer("action_scale", torch.tensor([2.0]))
        self.saved_outputs = [self.mean(torch.ones(3))]

    def forward(self, x):
        return self.mean(x), self.log_std(x)

    def get_action(self, x):
        mean, log_std = self(x)
        sample = (normal := Normal(mean, log_std.exp())).rsample()
        return sample.tanh() * self.action_scale, normal.log_prob(sample), mean.tanh() * self.action_scale


def test_soft_actor_action_is_squashed_mean(workspace):
    actor = SoftActor()
    agents = workspace.record(actor, "Pendulum-v1", episodes=1, max_steps=3)
    episode = open_first_episode(workspace, agents)
    np.testing.assert_allclose(
        episode.actions, actor.get_action(torch.tensor(episode.observations[:-1]))[2].detach(), atol=1e-6
    )
    assert agents[0].spec.kind == "module"


def test_several_unnamed_outputs_are_rejected(workspace):
    with pytest.raises(VisitorError, match="several tensors"):
        workspace.record(CnnActorCritic(), Noise(IMAGE_SPACE, spaces.Discrete(3)))


def test_unbatched_module_falls_back_to_callable(workspace):
    class CallableModule(nn.Module):
        def forward(self, observation):
            return int(torch.from_numpy(observation)[0] < 2)

    assert open_first_episode(
        workspace, workspace.record(CallableModule(), Corridor, episodes=1, max_steps=3)
    ).actions.tolist() == [1, 1, 0]
