"""Files that each framework wrote, against that framework's own actions and values."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.tensorboard.summary import text

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.policy_files.conversion import convert_policy_file
from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.analysis.core.episode import ACTION_STD, VALUE
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from tests.support.event_files import make_scalar, write_events
from tests.support.policy_files import CARTPOLE, FIXTURES, PENDULUM, build_mlp, run_policy_file


def run_fixture(name, file, **options):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    spaces = CARTPOLE if expected["env"] == "CartPole-v1" else PENDULUM
    return expected, *run_policy_file(file, spaces, np.float32(expected["observations"]), **options)


@pytest.mark.parametrize(
    ("name", "pattern", "options", "discount"),
    [
        ("skrl", "checkpoints/agent_800.pt", {}, 0.9),
        ("rsl_rl", "model_2.pt", {}, 0.9),
        ("rl_games", "nn/last_*_ep_2_*", {}, 0.99),
        ("tianshou_ppo", "policy.pth", {"activation": "tanh", "action_scaling": "rescale"}, None),
        ("tianshou_c51", "policy.pth", {"activation": "relu"}, None),
    ],
)
def test_actions_and_values_match_framework(name, pattern, options, discount):
    expected, network, output = run_fixture(name, max((FIXTURES / name).glob(pattern)), **options)
    np.testing.assert_allclose(output.actions, expected["actions"], atol=2e-5)
    np.testing.assert_allclose(output.signals[VALUE], expected["values"], rtol=1e-4, atol=1e-4)
    assert network.discount == discount


def test_torchscript_export_matches_framework_and_needs_trust():
    file = FIXTURES / "rsl_rl/exported/policy.pt"
    expected, _, output = run_fixture("rsl_rl", file, trust=True)
    np.testing.assert_allclose(output.actions, expected["actions"], atol=2e-5)
    with pytest.raises(VisitorError, match=r"TorchScript file runs code.*--trust"):
        run_fixture("rsl_rl", file)


def test_activation_is_required_without_config(tmp_path):
    file = shutil.copy(FIXTURES / "rsl_rl/model_2.pt", tmp_path / "model_2.pt")
    with pytest.raises(VisitorError, match=r"Pass --activation elu\|relu\|tanh"):
        run_fixture("rsl_rl", file)


@pytest.mark.parametrize(
    ("actor_normaliser", "std_key"),
    [("obs_norm_state_dict.", "std"), ("model_state_dict.actor_obs_normalizer.", "log_std")],
    ids=["2.3", "3.1"],
)
def test_older_rsl_rl_layouts(tmp_path, actor_normaliser, std_key):
    saved = torch.load(FIXTURES / "rsl_rl/model_2.pt", weights_only=True)
    model, containers = {std_key: torch.tensor([0.5])}, {"iter": 2}
    for role in ("actor", "critic"):
        tensors = saved[f"{role}_state_dict"].items()
        model |= {key.replace("mlp", role): tensor for key, tensor in tensors if key.startswith("mlp")}
    container, _, prefix = actor_normaliser.partition(".")
    containers["model_state_dict"] = model
    for key in ("_mean", "_var", "_std", "count"):
        containers.setdefault(container, {})[prefix + key] = saved["actor_state_dict"][
            f"obs_normalizer.{key}"
        ]
    torch.save(containers, tmp_path / "model_2.pt")
    (tmp_path / "agent.yaml").write_text("policy: {activation: selu, sizes: !!python/tuple [8, 8]}")
    expected, _, output = run_fixture("rsl_rl", tmp_path / "model_2.pt")
    np.testing.assert_allclose(output.actions, expected["actions"], atol=2e-5)
    np.testing.assert_allclose(
        output.signals[ACTION_STD], 0.5 if std_key == "std" else np.exp(0.5), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "steps", "tag"),
    [
        ("skrl", [400, 800, None], "Reward / Total reward (mean)"),
        ("rsl_rl", [0, 2], "Training/mean_reward"),
        ("rl_games", [512, 1024], "rewards/step"),
    ],
)
def test_directory_is_one_run_on_the_axis_of_its_logs(name, steps, tag):
    checkpoints = collect_checkpoints([FIXTURES / name], LoadOptions(env="Pendulum-v1"))
    assert [*dict.fromkeys(checkpoint.training_step for checkpoint in checkpoints)] == steps
    assert len({checkpoint.run for checkpoint in checkpoints}) == 1
    (spec, _), _ = convert_policy_file(checkpoints[0], trust=False)
    assert spec.logged.source == tag
    logged_returns = dict(zip(spec.curve.steps, spec.curve.returns, strict=True))
    assert spec.logged.low == pytest.approx(logged_returns[steps[0]], rel=1e-4)
    assert any(line.endswith("from params/agent.yaml") for line in spec.pipeline)


def test_single_file_joins_the_run_of_its_directory():
    [checkpoint] = find_checkpoints(FIXTURES / "rsl_rl/model_2.pt")
    assert (checkpoint.run, checkpoint.name) == (FIXTURES / "rsl_rl", "2 iterations")


def test_cleanrl_run_takes_environment_discount_and_return_from_its_event_file(tmp_path):
    table = "|param|value|\n|-|-|\n|env_id|CartPole-v1|\n|gamma|0.95|"
    returns = [(step, [make_scalar("charts/episodic_return", step)]) for step in range(10, 60, 10)]
    write_events(tmp_path, [(0, text("hyperparameters", table).value), *returns])
    torch.save(
        torch.nn.ModuleDict({"network": build_mlp(4, 3, 2)}).state_dict(), tmp_path / "dqn.cleanrl_model"
    )
    [checkpoint] = collect_checkpoints([tmp_path], LoadOptions())
    (spec, _), notices = convert_policy_file(checkpoint, trust=False)
    assert (spec.env.id, spec.algorithm, spec.critic.discount, spec.logged.low) == (
        "CartPole-v1",
        "DQN",
        0.95,
        30,
    )
    assert "Activation relu, from CleanRL's convention" in spec.pipeline
    assert not notices
