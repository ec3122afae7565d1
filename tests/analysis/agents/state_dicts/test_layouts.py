"""Plain and CleanRL networks, against the forward pass of the module that was saved."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rlvisitor import VisitorError
from rlvisitor.analysis.core.episode import ACTION_STD, PROBABILITIES, Q_VALUES, VALUE
from tests.support.policy_files import CARTPOLE, PENDULUM, build_mlp, make_spaces, run_policy_file

STATES = torch.linspace(-2, 2, 20).reshape(5, 4)
PENDULUM_STATES = STATES[:, :3].contiguous()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def run_saved(tmp_path):
    def run(saved_object, spaces=CARTPOLE, observations=STATES, name="policy.pt", **options):
        torch.save(saved_object, tmp_path / name)
        return run_policy_file(tmp_path / name, spaces, observations, **options)

    return run


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def get_state_dict(**modules):
    return nn.ModuleDict(modules).state_dict()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {f"_orig_mod.module.{key}": tensor for key, tensor in state.items()},
        lambda state: (state, 3),
        lambda state: {"agent": {"q": state, "target": state}, "best": np.float32(1), "scores": np.ones(3)},
    ],
    ids=["bare", "prefixes", "tuple", "nested"],
)
def test_mlp_in_containers(run_saved, wrap):
    network = build_mlp(4, 5, 6, 2, activation=nn.SiLU)
    _, output = run_saved(wrap(network.state_dict()), activation="SiLU", outputs="q_values")
    assert_close(output.signals[Q_VALUES], network(STATES))


def test_unnamed_outputs_give_no_values_or_probabilities(run_saved):
    network, output = run_saved(build_mlp(4, 5, 2).state_dict(), activation="relu")
    assert not output.signals.keys() & {Q_VALUES, VALUE, PROBABILITIES}
    assert "--outputs" in network.notices[0]


def test_activation_from_config_and_option_overrides_it(run_saved, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model": {"activation": "Tanh"}, "gamma": 0.9}))
    mlp = build_mlp(4, 5, 2, activation=nn.Tanh)
    network, output = run_saved(get_state_dict(q_net=mlp))
    assert_close(output.signals[Q_VALUES], mlp(STATES))
    assert ("Activation tanh, from config.json" in network.notes, network.discount) == (True, 0.9)
    _, output = run_saved(get_state_dict(q_net=mlp), activation="relu")
    assert_close(output.signals[Q_VALUES], mlp[2](mlp[0](STATES).relu()))


def test_duelling_head(run_saved):
    body, value, advantage = nn.Linear(4, 4), build_mlp(4, 3, 1), build_mlp(4, 3, 2)
    _, output = run_saved(
        get_state_dict(fc=body, value_stream=value, adv_stream=advantage), activation="relu"
    )
    advantages = advantage(features := body(STATES).relu())
    assert_close(output.signals[Q_VALUES], value(features) + advantages - advantages.mean(1, keepdim=True))


@pytest.mark.parametrize(
    ("value_name", "advantage_name", "options"),
    [
        ("fc_v", "fc_a", {"outputs": "q_values"}),
        ("V", "A", {"name": "dqn.pt"}),
        ("value_stream", "action_stream", {"name": "dqn.pt"}),
        ("fcValue", "fcAdvantage", {}),
    ],
)
def test_value_head_beside_q_values_is_duelling(run_saved, value_name, advantage_name, options):
    body, value, advantage = nn.Linear(4, 6), nn.Linear(6, 1), nn.Linear(6, 2)
    state = get_state_dict(fc=body, **{value_name: value, advantage_name: advantage})
    _, output = run_saved(state, activation="relu", **options)
    advantages = advantage(features := body(STATES).relu())
    assert_close(output.signals[Q_VALUES], value(features) + advantages - advantages.mean(1, keepdim=True))


@pytest.mark.parametrize(
    ("other_names", "file_name"),
    [(("critic1", "critic1_target"), "sac.pt"), (("actor_old",), "agent.pt"), ((), "ppo.cleanrl_model")],
)
def test_outputs_of_an_actor_are_not_q_values(run_saved, other_names, file_name):
    actor = build_mlp(4, 5, 2)
    state = get_state_dict(actor=actor, **{name: build_mlp(4, 5, 2) for name in other_names})
    _, output = run_saved(state, name=file_name, activation="relu")
    assert_close(output.signals[PROBABILITIES], actor(STATES).softmax(1))
    assert Q_VALUES not in output.signals


@pytest.mark.parametrize(
    ("value", "options"),
    [("<class 'torch.nn.modules.activation.Tanh'>", {}), ("own", {"activation": "tanh"})],
)
def test_other_spellings_in_a_config(run_saved, tmp_path, value, options):
    (tmp_path / "config.json").write_text(json.dumps({"activation_fn": value}))
    mlp = build_mlp(4, 5, 2, activation=nn.Tanh)
    assert_close(run_saved(get_state_dict(q_net=mlp), **options)[1].signals[Q_VALUES], mlp(STATES))


def test_rsl_rl_critic_without_the_normaliser_of_its_actor(run_saved):
    actor, critic = (build_mlp(3, 5, 1, activation=nn.ELU) for _ in range(2))
    state = {"std": torch.ones(1), **get_state_dict(actor=actor, critic=critic)}
    state |= {
        "actor_obs_normalizer._mean": torch.ones(1, 3),
        "actor_obs_normalizer._std": torch.ones(1, 3) * 2,
    }
    _, output = run_saved({"model_state_dict": state, "iter": 0}, PENDULUM, PENDULUM_STATES, activation="elu")
    assert_close(output.actions, actor((PENDULUM_STATES - 1) / 2.01))
    assert_close(output.signals[VALUE], critic(PENDULUM_STATES)[:, 0])


def test_actor_critic_with_shared_body_and_layer_norm(run_saved):
    body, actor, critic = (
        nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Tanh()),
        nn.Linear(6, 2),
        nn.Linear(6, 1),
    )
    _, output = run_saved(get_state_dict(shared=body, critic=critic, actor=actor), activation="tanh")
    assert_close(output.signals[PROBABILITIES], actor(body(STATES)).softmax(1))
    assert_close(output.signals[VALUE], critic(body(STATES))[:, 0])


def test_batch_norm_after_activation(run_saved):
    network = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.BatchNorm1d(6), nn.Linear(6, 2))
    network(STATES)
    _, output = run_saved(network.state_dict(), activation="relu", outputs="q_values")
    assert_close(output.signals[Q_VALUES], network.eval()(STATES))


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [("clip", 0.5), ("rescale", 4), ("tanh", 3 + 2 * np.tanh(0.5)), ("tanh-unscaled", np.tanh(0.5))],
)
def test_action_scalings(run_saved, scaling, expected):
    spaces = make_spaces(gym.spaces.Box(-9, 9, (4,)), gym.spaces.Box(1, 5, (1,)))
    state = {"weight": torch.zeros(1, 4), "bias": torch.tensor([0.5])}
    assert_close(run_saved(state, spaces, action_scaling=scaling)[1].actions, max(expected, 1))


def test_discrete_observations_are_one_hot(run_saved):
    spaces, layer = make_spaces(gym.spaces.Discrete(5), gym.spaces.Discrete(2)), nn.Linear(5, 2, bias=False)
    _, output = run_saved(layer.state_dict(), spaces, np.array([3, 0]), outputs="q_values")
    assert_close(output.signals[Q_VALUES], layer.weight.T[[3, 0]])


def test_nature_cnn(run_saved):
    network = nn.Sequential(
        *(nn.Conv2d(4, 2, 8, 4), nn.ReLU(), nn.Conv2d(2, 2, 4, 2), nn.ReLU(), nn.Conv2d(2, 2, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * 7 * 7, 8), nn.ReLU(), nn.Linear(8, 6)),
    )
    spaces = make_spaces(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6))
    images = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    _, output = run_saved(get_state_dict(network=network), spaces, images, "dqn_atari.cleanrl_model")
    assert_close(output.signals[Q_VALUES], network(images / 255))
    with pytest.raises(VisitorError, match=r"--pixel-max 1\|255"):
        run_saved(network.state_dict(), spaces, images)
    _, output = run_saved(network.state_dict(), spaces, images, pixel_max=255, outputs="q_values")
    assert_close(output.signals[Q_VALUES], network(images.float()))


def test_cleanrl_c51(run_saved):
    mlp, atoms = build_mlp(4, 120, 84, 2 * 11), torch.linspace(-5, 5, 11)
    saved = {"model_weights": {"atoms": atoms, **get_state_dict(network=mlp)}, "args": {"gamma": 0.95}}
    network, output = run_saved(saved)
    assert_close(output.signals[Q_VALUES], (mlp(STATES).view(5, 2, 11).softmax(2) * atoms).sum(2))
    assert network.discount == 0.95


def test_cleanrl_td3_tuple(run_saved):
    actor, critic = build_mlp(3, 5, 5, 1), build_mlp(4, 5, 5, 1)
    actor_state = get_state_dict(fc1=actor[0], fc2=actor[2], fc_mu=actor[4])
    actor_state |= {"action_scale": torch.tensor([1.5]), "action_bias": torch.tensor([0.25])}
    critic_state = get_state_dict(fc1=critic[0], fc2=critic[2], fc3=critic[4])
    _, output = run_saved((actor_state, critic_state, critic_state), PENDULUM, PENDULUM_STATES)
    assert_close(output.actions, actions := actor(PENDULUM_STATES).tanh() * 1.5 + 0.25)
    assert_close(output.signals[VALUE], critic(torch.cat([PENDULUM_STATES, actions], 1))[:, 0])


def test_cleanrl_sac_samples_before_tanh(run_saved):
    actor, log_std = build_mlp(3, 5, 5, 1), nn.Linear(5, 1)
    state = get_state_dict(fc1=actor[0], fc2=actor[2], fc_mean=actor[4], fc_logstd=log_std)
    state |= {"action_scale": torch.tensor([2.0]), "action_bias": torch.tensor([0.0])}
    _, output = run_saved(state, PENDULUM, PENDULUM_STATES[:1], rngs=[np.random.default_rng(0)])
    std = (-5 + 3.5 * (log_std(actor[:4](PENDULUM_STATES[:1])).tanh() + 1)).exp()
    noise = np.random.default_rng(0).standard_normal(dtype=np.float32)
    assert_close(output.actions, 2 * (actor(PENDULUM_STATES[:1]) + std * noise).tanh())


def test_cleanrl_continuous_ppo_reports_its_missing_normaliser(run_saved):
    actor, critic = (build_mlp(3, 5, 1, activation=nn.Tanh) for _ in range(2))
    state = {"actor_logstd": torch.tensor([[-1.0]]), **get_state_dict(critic=critic, actor_mean=actor)}
    with pytest.raises(VisitorError, match=r"--activation tanh\|relu\|elu"):
        run_saved(state, PENDULUM, PENDULUM_STATES)
    network, output = run_saved(state, PENDULUM, PENDULUM_STATES, "ppo.cleanrl_model")
    assert_close(output.actions, actor(PENDULUM_STATES))
    assert_close(output.signals[ACTION_STD], np.exp(-1))
    assert "does not save the statistics" in network.missing_normaliser


def test_safetensors_in_natural_order(tmp_path):
    network = build_mlp(4, 3, 3, 3, 3, 3, 2)
    header, content = {}, b""
    for name, tensor in sorted(network.state_dict().items()):
        offsets = [len(content), len(content := content + tensor.numpy().tobytes())]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
    text, file = json.dumps(header).encode(), tmp_path / "dqn.safetensors"
    file.write_bytes(len(text).to_bytes(8, "little") + text + content)
    assert_close(
        run_policy_file(file, CARTPOLE, STATES, activation="relu")[1].signals[Q_VALUES], network(STATES)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"temperature": torch.ones(1)}, "has no key 'temperature'"),
        ({"0.weight": torch.ones(5, 8)}, r"'0.weight' has the shape \(5, 8\), so it takes 8 numbers.*\(4,\)"),
        ({"2.weight": torch.ones(2, 7)}, r"'2.weight' has the shape \(2, 7\).* 5 outputs of '0'"),
        ({"2.weight": torch.ones(3, 5), "2.bias": torch.ones(3)}, "3 outputs, but 2 discrete actions"),
        ({"0.bias": torch.ones(4)}, r"'0.bias' has the shape \(4,\)"),
        ({"lstm.weight_hh_l0": torch.ones(4, 4)}, "a recurrent network"),
        ({"action_parameterization.distribution_linear.weight": torch.ones(2, 5)}, "Sample Factory"),
    ],
)
def test_unknown_keys_and_shapes_are_named(run_saved, changes, message):
    with pytest.raises(VisitorError, match=message):
        run_saved(build_mlp(4, 5, 2).state_dict() | changes, activation="relu")


def test_unread_normaliser_beside_the_state_dict_is_an_error(run_saved):
    with pytest.raises(VisitorError, match="no key 'obs_mean'"):
        run_saved({"model": build_mlp(4, 5, 2).state_dict(), "obs_mean": np.ones(4)}, activation="relu")
