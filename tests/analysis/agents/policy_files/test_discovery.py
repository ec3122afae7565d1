import io
import zipfile

import pytest
import torch
from tensorboard.compat.proto.summary_pb2 import Summary

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from tests.support.event_files import write_events
from tests.support.policy_files import CARTPOLE, run_policy_file


def save_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save({"weight": torch.ones(2, 4)}, directory / name)


def list_runs(directory):
    runs = {}
    for checkpoint in find_checkpoints(directory):
        runs.setdefault(checkpoint.run.relative_to(directory).as_posix(), []).append(checkpoint.name)
    return runs


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["model_1000.pt", "model_200.pt", "best.pt"], {".": ["200 steps", "1k steps", "best.pt"]}),
        (["a/checkpoints/ep_5.pt", "b/checkpoints/ep_5.pt"], {"a": ["5 episodes"], "b": ["5 episodes"]}),
        (["td3_CartPole-v1.pt"], {"td3_CartPole-v1": ["td3_CartPole-v1.pt"]}),
        (["dqn_seed1.pt", "dqn_seed2.pt"], {"dqn_seed1": ["dqn_seed1.pt"], "dqn_seed2": ["dqn_seed2.pt"]}),
        (
            ["dqn_5.pt", "dqn_10.pt", "ppo_5.pt", "ppo_9.pt"],
            {"dqn": ["5 steps", "10 steps"], "ppo": ["5 steps", "9 steps"]},
        ),
        (["Env-v1__dqn__1__17/dqn.cleanrl_model"], {"Env-v1__dqn__1__17": ["dqn.cleanrl_model"]}),
        (["model_5.pth.tar", "model_best.pth.tar"], {".": ["5 steps", "model_best.pth.tar"]}),
        (["checkpoint_actor.pth", "checkpoint_critic.pth"], {".": ["checkpoint_actor.pth"]}),
    ],
)
def test_runs_and_steps_from_names(tmp_path, names, expected):
    save_files(tmp_path, names)
    torch.save(torch.ones(3), tmp_path / "returns.pt")
    assert list_runs(tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("checkpoint/rllib_checkpoint.json", b"{}", "RLlib"),
        ("model.keras", b"", "Keras"),
        ("model.h5", b"\x89HDF keras_version", "Keras"),
        ("model/saved_model.pb", b"", "TensorFlow"),
    ],
)
def test_unsupported_formats_are_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(VisitorError, match=rf"{message}.*not supported.*Workspace.record"):
            collect_checkpoints([path], LoadOptions())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\x81\xa6params\x80", "CleanRL's JAX scripts"), (b"", "corrupt"), (b"PK\3\4", "corrupt")],
)
def test_unreadable_model_is_named(tmp_path, content, message):
    (tmp_path / "dqn.cleanrl_model").write_bytes(content)
    with pytest.raises(VisitorError, match=message):
        run_policy_file(find_checkpoints(tmp_path)[0].file, CARTPOLE, None)


def test_tensors_saved_on_a_gpu(tmp_path):
    torch.save({"weight": torch.eye(2, 4)}, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(tmp_path / "policy.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    assert b"cuda:0" in (tmp_path / "policy.pt").read_bytes()
    assert run_policy_file(tmp_path / "policy.pt", CARTPOLE, torch.eye(2, 4))[1].actions.tolist() == [0, 1]


def test_rsl_rl_1_stores_the_first_iteration_in_every_file(tmp_path):
    for iteration in (0, 50):
        torch.save({"weight": torch.ones(2, 4), "iter": 0}, tmp_path / f"model_{iteration}.pt")
    assert list_runs(tmp_path) == {".": ["0 iterations", "50 iterations"]}


def test_final_model_of_cleanrl_is_at_its_total_timesteps(tmp_path):
    save_files(tmp_path, ["dqn.cleanrl_model"])
    value = Summary.Value(tag="hyperparameters/text_summary")
    value.metadata.plugin_data.plugin_name = "text"
    value.tensor.string_val.append(b"|param|value|\n|-|-|\n|exp_name|dqn|\n|total_timesteps|5000|")
    write_events(tmp_path, [(0, [value])])
    assert [checkpoint.training_step for checkpoint in find_checkpoints(tmp_path)] == [5000]
