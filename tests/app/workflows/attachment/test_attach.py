"""Attaching networks to imported trajectories."""

import json
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import h5py
import numpy as np
import onnx
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.attachment import attach, imported_steps
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.app.workflows.runs.metrics import compute_recorded_metric
from tests.support.policy_files import build_mlp


@pytest.fixture(autouse=True)
def use_threads(monkeypatch):
    """A worker process would import torch again in each test."""
    monkeypatch.setattr(attach, "open_worker_pool", lambda *_: ThreadPoolExecutor(1))


def create_model(seed):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]), norm_reward=False)
    env.obs_rms.update(np.random.default_rng(0).normal(0.01, 0.1, (50, 4)))
    return PPO("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [16]})


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A recorded agent with a normaliser, its files, and the export of its steps."""
    directory = tmp_path_factory.mktemp("recording")
    model, source = create_model(0), Workspace(directory / "workspace")
    model.save(directory / "ppo.zip")
    model.get_vec_normalize_env().save(directory / "statistics.pkl")
    [agent] = source.record(model, "CartPole-v1", episodes=6, frames=False)
    source.export(directory / "steps.parquet")
    return source, agent, directory


@pytest.fixture
def data(workspace, recording):
    return workspace.import_(recording[2] / "steps.parquet", name="demos")[0]


def test_attached_file_has_the_recorded_outputs(workspace, recording, data, monkeypatch):
    monkeypatch.setattr(imported_steps, "BUNDLE_STEP_COUNT", 20)
    monkeypatch.setattr(imported_steps, "MAX_BLOCK_STEP_COUNT", 7)
    source, recorded, directory = recording
    options = {"statistics": directory / "statistics.pkl"}
    [agent] = workspace.attach(directory / "ppo.zip", data, **options)
    assert (agent.spec.attachment.agreement, agent.returns) == (1, recorded.returns)
    assert workspace.attach(directory / "ppo.zip", data, **options)[0].id == agent.id
    for info, recorded_info in zip(agent.episodes, recorded.episodes, strict=True):
        actual, expected = workspace.episode(info), source.episode(recorded_info)
        steps = np.arange(len(expected))
        np.testing.assert_allclose(actual.scalars["value"], expected.scalars["value"], atol=1e-5)
        np.testing.assert_allclose(
            actual.arrays["probabilities"], expected.arrays["probabilities"], atol=1e-6
        )
        np.testing.assert_array_equal(actual.observations[:-1], expected.observations[:-1])
        np.testing.assert_array_equal(actual.read_states(steps)[""], expected.read_states(steps)[""])
    actual, expected = workspace.explain(agent.episodes[1], 3), source.explain(recorded.episodes[1], 3)
    np.testing.assert_allclose(actual.parts[""], expected.parts[""], atol=1e-7)
    table = workspace.steps()
    np.testing.assert_allclose(table[table.agent == agent.id].true_return, source.steps().true_return)


def test_another_policy_has_no_results(workspace, recording, data, tmp_path):
    constant = build_mlp(4, 2)
    constant[0].weight.data *= 0
    constant[0].bias.data = torch.tensor([0.0, 1.0])
    [agent] = workspace.attach(constant, data, outputs="logits", name="nets", step=1)
    actions = np.concatenate([workspace.episode(info).actions for info in data.episodes])
    assert agent.spec.attachment.agreement == actions.mean() < 0.9
    assert (agent.mean_return, agent.success_rate) == (None, None)
    assert data.success_rate is not None
    episode = workspace.episode(agent.episodes[0])
    np.testing.assert_array_equal(episode.scalars["policy_mismatch"], 1 - episode.actions)
    assert episode.scalars["recorded_reward"].sum() == data.returns[0]
    assert [finding for finding in workspace.findings() if finding.agent == agent.id] == []
    environment = workspace.store.load_catalog().get_environment()
    assert [*compute_recorded_metric(workspace.store, environment, environment.agents, "mean_length")] == [
        data.id
    ]
    (tmp_path / "checks.toml").write_text('[[check]]\nname = "long"\nmetric = "mean_length"\nmin = 1\n')
    verdicts = {item.agent: item.passed for item in workspace.check(tmp_path / "checks.toml").checks}
    assert verdicts == {data.id: True, agent.id: None}

    [own_agent] = workspace.attach(create_model(0), data)
    result = workspace.diff()
    assert [item.recorded_agreement for item in result.stances] == [actions.mean(), 1]
    assert result.disagreement == pytest.approx(1 - actions.mean())
    for function in (
        lambda: workspace.record(own_agent.id, workers=1, more=True),
        lambda: workspace.what_if(own_agent.episodes[0], 1, action="1"),
        lambda: workspace.stress_test(own_agent),
        lambda: workspace.disagreements(agent, own_agent),
        lambda: workspace.critical_step(own_agent.episodes[0]),
    ):
        with pytest.raises(VisitorError, match="no simulator"):
            function()


def test_stored_agent_merges_and_outlives_its_data(workspace, recording, data, tmp_path):
    source, recorded, _ = recording
    workspace.merge(source)
    [agent] = workspace.attach(recorded, data, episodes=2)
    assert agent.returns == recorded.returns[:2]
    with pytest.raises(VisitorError, match="must be an imported agent"):
        workspace.attach(recorded, agent)
    workspace.delete(data)
    other = Workspace(tmp_path / "other")
    other.merge(workspace)
    assert other.store.read_agent_spec(agent.id) == agent.stored_spec
    assert other.explain(agent.episodes[0], 0).parts[""].shape == (4,)
    other.delete(agent)
    assert [item.id for item in other.agents()] == [recorded.id]


def write_robot_data(path, policy, groups):
    """Write Isaac Lab's layout. `policy` receives the concatenation of `groups`, which maps keys to sizes."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for index in range(3):
            episode = file.create_group(f"data/demo_{index}")
            episode.attrs["success"] = bool(index)
            parts = {key: rng.standard_normal((40, size), np.float32) for key, size in groups.items()}
            for key, rows in parts.items():
                episode[f"obs/{key}"] = rows
            episode["actions"] = policy(torch.from_numpy(np.hstack([*parts.values()]))).detach().numpy()
    return path


def build_actor(seed, activation=nn.ELU):
    torch.manual_seed(seed)
    actor = build_mlp(5, 16, 2, activation=activation)
    actor[0].weight.data *= 4
    return actor


def save_rsl_rl(path, actor, critic_size=5):
    modules = nn.ModuleDict({"actor": actor, "critic": build_mlp(critic_size, 8, 1)})
    state = modules.state_dict() | {"std": torch.ones(2)}
    path.parent.mkdir(exist_ok=True)
    torch.save({"model_state_dict": state, "iter": int(path.stem.partition("_")[2])}, path)


def test_trial_finds_the_activation_of_a_run(workspace, tmp_path):
    actor = build_actor(1)
    [data] = workspace.import_(write_robot_data(tmp_path / "lift.hdf5", actor, {"pos": 3, "goal": 2}))
    save_rsl_rl(tmp_path / "run" / "model_0.pt", build_actor(0), critic_size=9)
    save_rsl_rl(tmp_path / "run" / "model_50.pt", actor, critic_size=9)
    with pytest.raises(VisitorError, match=r"cannot tell the candidates apart.*--activation elu\|relu\|tanh"):
        workspace.attach(tmp_path / "run", data)
    with pytest.raises(VisitorError, match=r"\(16, 5\).*the shape \(3,\).*goal \(2,\).*--inputs"):
        workspace.attach(tmp_path / "run", data, inputs="pos")
    with pytest.raises(VisitorError, match="no observation part 'speed'"):
        workspace.attach(tmp_path / "run", data, inputs="pos,speed")
    assert len(workspace.agents()) == 1
    with pytest.warns(RecordingNotice, match="chose elu"):
        first, last = workspace.attach(tmp_path / "run", data, inputs="obs/pos,goal")
    assert (first.success_rate, last.success_rate) == (None, data.success_rate) == (None, 2 / 3)
    assert "value" not in workspace.episode(last.episodes[0]).scalars
    assert [item.recorded_agreement for item in workspace.diff().stances] == [0, 1]


@pytest.mark.parametrize("limit", [1, 2])
def test_trial_finds_the_action_bounds(workspace, tmp_path, limit):
    actor = build_actor(0, nn.ReLU)
    actor[2].weight.data *= 8
    path = write_robot_data(tmp_path / "arm.hdf5", lambda rows: actor(rows).tanh() * limit, {"policy": 5})
    with h5py.File(path, "a") as file:
        for episode in file["data"].values():
            episode["obs/critic"] = np.ones((40, 9))
    [data] = workspace.import_(path)
    torch.save(actor.state_dict(), tmp_path / "actor.pth")
    arguments = ["attach", str(tmp_path / "actor.pth"), "arm", "--workspace", str(workspace.store.root)]
    result = json.loads(CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False).stdout)
    [agent] = result["agents"]
    assert (agent["attachment"]["data"], agent["attachment"]["agreement"]) == (data.id, 1)
    assert "chose relu + tanh" in result["notices"][0]
    assert "matches the recorded one at 100% of 120 steps" in CliRunner().invoke(cli, arguments).stdout


def test_mismatched_sb3_spaces_are_named(workspace, tmp_path):
    [data] = workspace.import_(write_robot_data(tmp_path / "a.hdf5", build_actor(0), {"a": 4, "b": 1}))
    with pytest.raises(VisitorError, match=r"shape \(4,\), but the data gives .*a \(4,\), .*b \(1,\)"):
        workspace.attach(create_model(0), data)
    with pytest.raises(VisitorError, match="2 discrete actions, but the data has 2 continuous"):
        workspace.attach(create_model(0), data, inputs="a")


def test_onnx_file_takes_a_group_of_parts(workspace, tmp_path):
    weights = np.random.default_rng(0).standard_normal((5, 2), np.float32)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["obs", "weights"], ["actions"])],
        "policy",
        [onnx.helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, (1, 5))],
        [onnx.helper.make_tensor_value_info("actions", onnx.TensorProto.FLOAT, (1, 2))],
        [onnx.numpy_helper.from_array(weights, "weights")],
    )
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        tmp_path / "policy.onnx",
    )
    groups = {"policy/a": 3, "policy/b": 2}
    path = write_robot_data(tmp_path / "arm.hdf5", lambda rows: rows @ torch.from_numpy(weights), groups)
    [data] = workspace.import_(path)
    with pytest.raises(VisitorError, match="--inputs"):
        workspace.attach(tmp_path / "policy.onnx", data, inputs="policy/a")
    with pytest.warns(RecordingNotice, match="chose"):
        [agent] = workspace.attach(tmp_path / "policy.onnx", data)
    assert agent.spec.attachment.agreement == 1
    episode = workspace.episode(agent.episodes[0])
    np.testing.assert_allclose(episode.arrays["action_mean"], episode.actions, atol=1e-5)
