"""The layouts that frameworks export, against the actions of the modules that were exported."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from torch import nn

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.network import list_layers
from tests.support.onnx_models import Sb3Export, export_module, write_model
from tests.support.policy_files import (
    CARTPOLE,
    PENDULUM,
    build_mlp,
    load_policy_agent,
    make_spaces,
    run_policy_file,
)

OBSERVATIONS = np.random.default_rng(0).standard_normal((9, 4), np.float32)
VECTOR = gym.spaces.Box(-9, 9, (4,))
UNIT_ACTIONS = make_spaces(VECTOR, gym.spaces.Box(-1, 1, (2,)))


class SpacesEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


@pytest.fixture
def file(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "policy.onnx"


@pytest.mark.parametrize(
    ("algorithm", "action_space", "deterministic", "opset", "signals"),
    [
        (PPO, gym.spaces.Discrete(3), True, 11, {"probabilities", "value"}),
        (PPO, gym.spaces.Discrete(3), False, 17, {"probabilities", "value"}),
        (PPO, gym.spaces.MultiDiscrete([3, 2]), True, 17, {"probabilities", "value"}),
        (PPO, gym.spaces.Box(-2, 2, (1,)), True, 20, {"value"}),
        (PPO, gym.spaces.Box(-2, 2, (2,)), False, 13, {"value", "action_std"}),
        (DQN, gym.spaces.Discrete(3), True, 9, {"q_values"}),
        (SAC, gym.spaces.Box(-1, 3, (2,)), False, 17, set()),
    ],
)
def test_sb3_export_acts_as_its_model(file, algorithm, action_space, deterministic, opset, signals):
    options = {} if algorithm is PPO else {"buffer_size": 1}
    model = algorithm("MlpPolicy", SpacesEnv(VECTOR, action_space), seed=0, device="cpu", **options)
    policy = model.actor if algorithm is SAC else model.policy
    export_module(Sb3Export(policy, deterministic), file, (1, 4), opset_version=opset)
    spaces = make_spaces(VECTOR, action_space)
    network, output = run_policy_file(file, spaces, OBSERVATIONS)
    np.testing.assert_allclose(output.actions, model.predict(OBSERVATIONS, deterministic=True)[0], atol=1e-6)
    assert signals <= output.signals.keys()
    if algorithm is PPO:
        values = policy.predict_values(torch.from_numpy(OBSERVATIONS)).detach()[:, 0]
        np.testing.assert_allclose(output.signals["value"], values, atol=1e-6)
        assert "assumed from shape and position" in network.notices[0]
    if not deterministic:
        rngs = [np.random.default_rng(seed) for seed in range(len(OBSERVATIONS))]
        assert (run_policy_file(file, spaces, OBSERVATIONS, rngs=rngs)[1].actions != output.actions).any()


class ArgmaxPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = build_mlp(4, 8, 2, activation=nn.SiLU)

    def forward(self, observations):
        return self.layers(observations.view(*observations.shape[:-1], 2, 2).flatten(-2)).argmax(-1)


@pytest.mark.parametrize("input_shape", [(4,), (1, 4), (6, 4), (1, 1, 4)])
def test_scores_before_an_argmax_are_batched_and_differentiable(file, input_shape):
    export_module(module := ArgmaxPolicy(), file, input_shape)
    network, agent = load_policy_agent(file, CARTPOLE)
    assert "--outputs q_values" in network.notices[0]
    inputs = torch.tensor(OBSERVATIONS, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(scores[:, 0].sum(), inputs)[0]
        for scores in (agent.forward({"": inputs}).scores, module.layers(inputs))
    )
    torch.testing.assert_close(actual, expected)
    assert [*list_layers(agent, {"": OBSERVATIONS}).values()] == ["Dense 1 (8)", "Dense 2 (2)"]
    q_values = run_policy_file(file, CARTPOLE, OBSERVATIONS, outputs="q_values")[1].signals["q_values"]
    np.testing.assert_allclose(q_values, module.layers(inputs).detach(), atol=1e-6)


class RecurrentPolicy(nn.Module):
    """As Isaac Lab exports one."""

    def __init__(self, layer_class):
        super().__init__()
        self.rnn, self.actor = layer_class(4, 2, num_layers=1), nn.Linear(2, 2)

    def forward(self, observations, *states):
        features, states = self.rnn(observations.unsqueeze(0), states if len(states) > 1 else states[0])
        return self.actor(features.squeeze(0)), *(states if isinstance(states, tuple) else [states])


@pytest.mark.parametrize(("layer_class", "state_count"), [(nn.LSTM, 2), (nn.GRU, 1)])
def test_recurrent_state_is_carried(file, layer_class, state_count):
    export_module(module := RecurrentPolicy(layer_class), file, (1, 4), *[(1, 1, 2)] * state_count)
    network, agent = load_policy_agent(file, UNIT_ACTIONS)
    assert network.is_recurrent
    assert agent.fast_path is None
    hidden_state, states = None, [torch.zeros(1, 1, 2)] * state_count
    for observation in OBSERVATIONS[:, None]:
        output = agent.act({"": observation}, hidden_state)
        hidden_state, (expected, *states) = output.hidden_state, module(torch.tensor(observation), *states)
        np.testing.assert_allclose(output.actions, expected.detach().clamp(-1, 1), atol=1e-6)


def test_unity_layout_with_masks_branches_and_constants(file):
    text = """(float[N,1] obs_0, float[N,3] obs_1, float[N,5] action_masks)
        => (float[1] version_number, int64[N,2] discrete_actions, int64[N,2] deterministic_discrete_actions) {
        version_number = Identity(version) x = Concat<axis=1>(obs_0, obs_1) raw = MatMul(x, w)
        masked = Mul(raw, action_masks) a, b = Split<axis=1, split=[3, 2]>(masked)
        pa = Softmax(a) pb = Softmax(b) la = Log(pa) lb = Log(pb) sa = Multinomial(la) sb = Multinomial(lb)
        discrete_actions = Concat<axis=1>(sa, sb) da = ArgMax<axis=1>(pa) db = ArgMax<axis=1>(pb)
        deterministic_discrete_actions = Concat<axis=1>(da, db) }"""
    weight = np.random.default_rng(1).standard_normal((4, 5))
    write_model(file, text, 9, w=weight, version=[3.0])
    network, output = run_policy_file(
        file, make_spaces(VECTOR, gym.spaces.MultiDiscrete([3, 2])), OBSERVATIONS
    )
    logits = OBSERVATIONS @ weight
    assert output.actions.T.tolist() == [logits[:, :3].argmax(1).tolist(), logits[:, 3:].argmax(1).tolist()]
    assert [notice.split()[:2] for notice in network.notices] == [["Inputs", "assumed"], ["The", "input"]]


def test_playground_layout_with_its_normaliser(file):
    text = """(float[1,4] obs) => (float[1,2] continuous_actions) {
        a = Sub(obs, mean) b = Mul(a, scale) c = MatMul(b, w) d = Add(c, mean) e = Sigmoid(d) f = Mul(d, e)
        loc, log_std = Split<axis=-1>(f) continuous_actions = Tanh(loc) }"""
    write_model(file, text, 11, mean=np.ones(4), scale=0.5, w=np.eye(4))
    network, output = run_policy_file(file, UNIT_ACTIONS, OBSERVATIONS)
    hidden = (OBSERVATIONS[:, :2] + 1) / 2
    np.testing.assert_allclose(output.actions, np.tanh(hidden / (1 + np.exp(-hidden))), atol=1e-6)
    assert "The ONNX graph scales its own input" in network.notes


def test_option_names_outputs_that_shape_cannot_tell_apart(file):
    text = """(float[1,3] x) => (float[1,1] a, float[1,1] b, float[1,1] c) {
        a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) }"""
    write_model(file, text, **dict(zip("uvw", np.eye(3)[:, :, None], strict=True)))
    with pytest.raises(VisitorError, match=r"--action-scaling clip\|rescale"):
        run_policy_file(file, PENDULUM, np.zeros((1, 3), np.float32))
    observations = np.float32([[0.5, 0, 7]])
    network, output = run_policy_file(file, PENDULUM, observations, action_scaling="clip")
    assert "'a' as the action, and 'b', 'c' unused" in network.notices[0]
    assert "value" not in output.signals
    _, output = run_policy_file(
        file, PENDULUM, observations, outputs="mean,log_std,value", action_scaling="rescale"
    )
    assert (output.actions.item(), output.signals["action_std"].item(), output.signals["value"].item()) == (
        1,
        2,
        7,
    )


def test_dict_observations_match_by_name(file):
    text = "(float[1,2] b, int64[1] a) => (float[1,2] logits) { e = Gather(table, a) logits = Add(e, b) }"
    write_model(file, text, table=[[0.0, 1], [1, 0], [9, 0]])
    space = gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.Box(-9, 9, (2,)))
    observations = {"a": np.array([0, 1, 2]), "b": np.float32([[0, 0], [0, 2], [0, 2]])}
    network, output = run_policy_file(file, make_spaces(space, gym.spaces.Discrete(2)), observations)
    assert (output.actions.tolist(), network.notices) == ([1, 1, 0], ())


@pytest.mark.parametrize(("padding", "has_fast_path"), [(0, True), (1, False)])
def test_cnn_is_updated_incrementally_unless_it_is_padded(file, padding, has_fast_path):
    layers = nn.Conv2d(3, 4, 4, 2, padding), nn.ReLU(), nn.Flatten(), nn.LazyLinear(8), nn.ReLU()
    (module := nn.Sequential(*layers, nn.Linear(8, 3)))(torch.zeros(1, 3, 36, 36))
    export_module(module, file, (1, 3, 36, 36), output_names=["q_values"])
    spaces = make_spaces(gym.spaces.Box(0, 255, (3, 36, 36), np.uint8), gym.spaces.Discrete(3))
    with pytest.raises(VisitorError, match=r"--pixel-max 1\|255"):
        load_policy_agent(file, spaces)
    _, agent = load_policy_agent(file, spaces, pixel_max=1)
    images = spaces.make_examples()[""]
    expected = module(torch.tensor(images) / 255).detach().numpy()
    np.testing.assert_allclose(agent.act({"": images}).signals["q_values"], expected, atol=1e-6)
    assert bool(agent.fast_path) == has_fast_path
    for index in range(len(images) if has_fast_path else 0):
        actions, features = agent.fast_path.select_action({"": images[index, None]}, None, index == 0)
        assert actions[0] == expected[index].argmax()
        np.testing.assert_allclose(
            agent.fast_path.compute_signals(features)["q_values"][0], expected[index], atol=1e-5
        )
