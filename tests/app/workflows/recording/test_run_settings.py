import pickle

import cloudpickle
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from torch import nn

from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.analysis.agents.sb3.hyperparameters import describe_schedule
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice

pytestmark = pytest.mark.usefixtures("in_process_pool")
RECORD_OPTIONS = {"episodes": 1, "frames": False, "max_steps": 2}


def linear_schedule(initial_value):
    return lambda progress: (1 + progress) / 2 * initial_value


def train_run(directory, **settings):
    """Save a run as `CheckpointCallback`, `EvalCallback` and a final `save` do, and return its model."""
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1, seed=5, **settings)
    for name in ("checkpoints", "best"):
        (directory / name).mkdir(parents=True)
    paths = {4: "checkpoints/rl_model_4_steps", 12: "best/best_model", 16: "checkpoints/rl_model_16_steps"}

    def save_checkpoint(_locals, _globals):
        if path := paths.get(model.num_timesteps):
            model.save(directory / path)
        return True

    model.learn(16, callback=save_checkpoint).save(directory / "final")
    return model


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (FloatSchedule(0.2), 0.2),
        (FloatSchedule(linear_schedule(1e-3)), "linear_schedule(0.001)"),
        (LinearSchedule(0.5, 0.25, 1.0), "LinearSchedule(0.5, 0.25, 1)"),
    ],
)
def test_describe_schedule(schedule, expected):
    assert describe_schedule(cloudpickle.dumps(schedule, pickle.DEFAULT_PROTOCOL)) == expected


def test_periodic_best_and_final_zips_are_one_run_with_hyperparameters(workspace, tmp_path):
    directory = tmp_path / "a" / "b" / "seed5"
    train_run(directory, learning_rate=linear_schedule(1e-3), policy_kwargs={"activation_fn": nn.ReLU})
    (directory / "config.yaml").write_text("reward: {scale: 2}\nlog_dir: out\nn_steps: 1")
    (directory / "args.json").write_text("{")
    assert [checkpoint.run for checkpoint in find_checkpoints(directory / "final.zip")] == [directory]
    with pytest.warns(RecordingNotice, match=r"args\.json.*not valid JSON"):
        workspace.record(tmp_path, "CartPole-v1", **RECORD_OPTIONS)
    [group] = workspace.runs()
    [run] = group.runs
    assert (run.name, run.seed) == ("PPO seed5", 5)
    assert [agent.spec.name for agent in run.agents] == [
        "4 steps",
        "12 steps, best",
        "16 steps",
        "16 steps, final",
    ]
    expected = {
        "algorithm": "PPO",
        "learning_rate": "linear_schedule(0.001)",
        "clip_range": 0.2,
        "policy_kwargs.activation_fn": "ReLU",
        "reward.scale": 2,
        "n_steps": 8,
    }
    assert run.hyperparameters.items() >= expected.items()
    assert not run.hyperparameters.keys() & {"seed", "log_dir", "start_time", "num_timesteps"}


def test_runs_that_an_older_version_split_are_joined_with_their_ids(workspace, tmp_path, monkeypatch):
    train_run(tmp_path / "seed5")
    with monkeypatch.context() as patch:
        patch.setattr("rlvisitor.analysis.agents.sb3.discovery.join_runs", lambda runs, _states: runs)
        patch.setattr("rlvisitor.app.workflows.recording.checkpoints.save_checkpoint_runs", lambda *_: None)
        old_agents = workspace.record(tmp_path / "seed5", "CartPole-v1", **RECORD_OPTIONS)
    assert {agent.spec.run for agent in old_agents} == {"PPO checkpoints", "PPO best", "PPO final"}
    workspace.record(tmp_path / "seed5", "CartPole-v1", **RECORD_OPTIONS)
    assert {(agent.id, agent.spec.run) for agent in workspace.agents()} == {
        (agent.id, "PPO seed5") for agent in old_agents
    }


def test_live_models_are_grouped_by_their_initial_hyperparameters(workspace):
    for name, seed, gamma in (("c", 0, 0.5), ("a", 0, 0.9), ("b", 1, 0.9)):
        model = PPO("MlpPolicy", "CartPole-v1", seed=seed, gamma=gamma)
        workspace.record(model, "CartPole-v1", name=name, **RECORD_OPTIONS)
    workspace.rename_run("b", "renamed")
    model.num_timesteps, model.gamma = 10, 0.95
    workspace.record(model, "CartPole-v1", name="renamed", **RECORD_OPTIONS)
    assert {
        group.name: [(run.name, len(run.agents)) for run in group.runs] for group in workspace.runs()
    } == {
        "c": [("c", 1)],
        "gamma=0.9": [("a", 1), ("renamed", 2)],
    }
