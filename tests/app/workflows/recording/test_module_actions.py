"""Tests that a recorded torch module takes the action that its own code returns."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Beta, Categorical, Normal, TanhTransform, TransformedDistribution

from rlvisitor import VisitorError
from tests.support.envs import Noise

STD = 0.5


def make_env(action_space=None):
    return Noise(spaces.Box(-1, 1, (2,)), action_space or spaces.Box(-2, 2, (2,)))


def record_episode(workspace, module, env, **options):
    [agent] = workspace.record(module, env, episodes=1, **options)
    episode = workspace.episode(agent.episodes[-1].id)
    return agent, episode, np.asarray(episode.observations[:-1])


class IdentityModule(nn.Module):
    """A module whose `linear` is the identity, so expected actions depend only on the observations."""

    def __init__(self, transform=None):
        super().__init__()
        self.linear = nn.Linear(2, 2, bias=False)
        self.linear.weight.data = torch.eye(2)
        self.transform = transform

    def make_normal(self, x):
        return Normal(self.linear(x), STD)


class SampleInMethod(IdentityModule):
    def get_action_and_value(self, x):
        normal = self.make_normal(x)
        sample = normal.sample()
        return self.transform(sample), normal.log_prob(sample), normal.entropy(), self.linear(x).sum(1)


class SampleWithRandn(IdentityModule):
    def get_action_and_value(self, x):
        normal = self.make_normal(x)
        return 2 * torch.tanh(normal.loc + STD * torch.randn_like(normal.loc)), None, None, x.sum(1)


class SampleInForward(IdentityModule):
    def forward(self, x):
        return 2 * self.make_normal(x).rsample().tanh()


class ReturnTransformedDistribution(IdentityModule):
    def forward(self, x):
        scale = torch.distributions.AffineTransform(0, 2)
        return TransformedDistribution(self.make_normal(x), [TanhTransform(), scale])


class ForwardBeforeSquashing(IdentityModule):
    def forward(self, x):
        return self.linear(torch.as_tensor(x))

    def get_action(self, x):
        return 2 * Normal(self(x), STD).sample().tanh()


@pytest.mark.parametrize("greedy", [True, False])
@pytest.mark.parametrize(
    "make_module",
    [
        lambda: SampleInMethod(lambda sample: 2 * sample.tanh()),
        lambda: SampleInMethod(lambda sample: 2 * sample.tanh_()),
        SampleWithRandn,
        SampleInForward,
        ReturnTransformedDistribution,
        ForwardBeforeSquashing,
    ],
)
def test_stored_network_reproduces_squashed_action(workspace, make_module, greedy):
    agent, episode, observations = record_episode(workspace, make_module(), make_env(), greedy=greedy)
    noise = 0 if greedy else np.random.default_rng([0, 1]).standard_normal((12, 2), np.float32)
    np.testing.assert_allclose(episode.actions, 2 * np.tanh(observations + STD * noise), atol=1e-5)
    assert agent.spec.kind == "module"
    assert "action_mean" not in episode.arrays
    assert workspace.explain(episode.info.id, 0).parts[""].any()


def test_untransformed_sample_keeps_distribution_signals(workspace):
    with torch.inference_mode():
        _, episode, observations = record_episode(workspace, SampleInMethod(torch.Tensor.detach), make_env())
    np.testing.assert_allclose(episode.arrays["action_mean"], observations)
    np.testing.assert_allclose(episode.arrays["action_std"], STD)
    np.testing.assert_allclose(episode.scalars["value"], observations.sum(1), atol=1e-6)


def test_in_place_clamp_of_sample_is_reproduced(workspace):
    module = SampleInMethod(lambda sample: sample.clamp_(-0.1, 0.1))
    _, episode, observations = record_episode(workspace, module, make_env())
    np.testing.assert_allclose(episode.actions, observations.clip(-0.1, 0.1))


def test_outputs_that_contradict_action_method_are_rejected(workspace):
    with pytest.raises(VisitorError, match="`forward` and `get_action` give different actions"):
        workspace.record(ForwardBeforeSquashing(), make_env(), outputs="mean")


def test_unsupported_distribution_is_rejected(workspace):
    class BetaPolicy(IdentityModule):
        def get_action_and_value(self, x):
            return Beta(self.linear(x).exp(), 2.0).sample(), None, None, x.sum(1)

    with pytest.raises(VisitorError, match="action is random"):
        workspace.record(BetaPolicy(), make_env())


def test_module_with_hidden_state_is_rejected(workspace):
    class Recurrent(IdentityModule):
        hidden_state = 0

        def forward(self, x):
            self.hidden_state = self.linear(x) + self.hidden_state
            return self.hidden_state

    with pytest.raises(VisitorError, match="hidden state"):
        workspace.record(Recurrent(), make_env())


def test_remapped_discrete_sample_is_rejected(workspace):
    class RemappedSample(IdentityModule):
        def get_action_and_value(self, x):
            return 1 - Categorical(logits=self.linear(x)).sample(), None, None, x.sum(1)

    with pytest.raises(VisitorError, match="not the sample of one Categorical"):
        workspace.record(RemappedSample(), make_env(spaces.Discrete(2)))


def test_action_method_that_scales_input_overrides_forward(workspace):
    class ScaledInput(IdentityModule):
        def forward(self, x):
            return self.linear(x)

        def get_action(self, x):
            x /= 4
            return Categorical(logits=self(x)).sample(), None

    _, episode, observations = record_episode(workspace, ScaledInput(), make_env(spaces.Discrete(2)))
    expected = torch.tensor(observations / 4).softmax(1)
    np.testing.assert_allclose(episode.arrays["probabilities"], expected, atol=1e-6)


def test_q_values_are_recorded_when_action_method_agrees(workspace):
    class QNetwork(IdentityModule):
        def forward(self, x):
            return self.linear(x)

        def get_action(self, x):
            return self(x).argmax(1).numpy()

    env = make_env(spaces.Discrete(2))
    _, episode, observations = record_episode(workspace, QNetwork(), env, outputs="q_values")
    np.testing.assert_allclose(episode.arrays["q_values"], observations)
