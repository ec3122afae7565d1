"""Tests of recording users' runs: action masks, goals, environment options, logs and Hub models."""

import hashlib
import json
import os
import subprocess
import threading
import zipfile
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from rlvisitor import VisitorError
from rlvisitor.analysis.envs.argument_parsing import parse_arguments, parse_wrappers
from tests.support.browser import COMMAND
from tests.support.envs import Noise
from tests.support.files import save_zoo_run


class MaskedEnv(Noise):
    def action_masks(self):
        if isinstance(self.action_space, spaces.MultiDiscrete):
            size = sum(self.action_space.nvec)
        elif isinstance(self.action_space, spaces.MultiBinary):
            size = 2 * self.action_space.n
        else:
            size = self.action_space.n
        return np.arange(size) % 2 == self.t % 2


@pytest.mark.parametrize(
    "action_space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(3)]
)
@pytest.mark.parametrize("greedy", [True, False])
def test_masked_actions_are_never_taken(workspace, action_space, greedy):
    env = MaskedEnv(spaces.Box(-1, 1, (3,)), action_space)
    model = MaskablePPO("MlpPolicy", env, seed=0)
    episode = workspace.episode(workspace.record(model, env, episodes=1, greedy=greedy)[0].episodes[0].id)
    assert (episode.actions.reshape(12, -1) % 2 == np.arange(12)[:, None] % 2).all()
    if greedy:
        expected = model.predict(
            episode.observations[:-1],
            deterministic=True,
            action_masks=np.asarray(episode.arrays["action_mask"]),
        )
        assert np.array_equal(episode.actions, expected[0])
    assert workspace.explain(episode.info.id, 0).parts[""].any()


def test_masks_are_read_from_info_and_missing_masks_are_rejected(workspace, tmp_path):
    MaskablePPO("MlpPolicy", "Taxi-v4").save(tmp_path / "taxi.zip")
    MaskablePPO("MlpPolicy", "CartPole-v1").save(tmp_path / "pole.zip")
    [agent] = workspace.record(tmp_path / "taxi.zip", "Taxi-v3", episodes=1, greedy=False)
    assert workspace.episode(agent.episodes[0].id).rewards.min() == -1
    with pytest.raises(VisitorError, match="trained with action masks"):
        workspace.record(tmp_path / "pole.zip", "CartPole-v1")


@pytest.mark.parametrize(("algorithm", "continuous"), [(DQN, False), (SAC, True)])
def test_her_actions_match_predict(workspace, algorithm, continuous):
    env = BitFlippingEnv(6, continuous=continuous, max_steps=6)
    model = algorithm("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=50, seed=0)
    episode = workspace.episode(workspace.record(model, env, episodes=1, frames=False)[0].episodes[0].id)
    observations = {key: part[:-1] for key, part in episode.observations.items()}
    np.testing.assert_allclose(episode.actions, model.predict(observations, deterministic=True)[0], atol=1e-5)


def test_legacy_her_observation_includes_goal(workspace, tmp_path):
    gym.register("Flipping-v0", lambda: BitFlippingEnv(4, max_steps=4))
    model = DQN("MlpPolicy", Noise(spaces.Box(0, 1, (8,)), spaces.Discrete(4)), buffer_size=9)
    model.goal_selection_strategy = "future"
    episode = workspace.episode(
        workspace.record(model, "Flipping-v0", episodes=1, frames=False)[0].episodes[0].id
    )
    assert episode.observations[0, 4:].tolist() == [1] * 4


def test_no_velocity_env_masks_velocities_like_rl_zoo(workspace, tmp_path):
    save_zoo_run(tmp_path / "run", RecurrentPPO("MlpLstmPolicy", "CartPole-v1"), "CartPoleNoVel-v1")
    episode = workspace.episode(workspace.record(tmp_path / "run", episodes=1)[0].episodes[0].id)
    assert episode.observations.any(axis=0).tolist() == [True, False, True, False]
    assert episode.frames[2].shape == (400, 600, 3)


def test_arguments_and_wrappers_are_parsed_without_execution():
    assert parse_arguments("a=false, b=8x8, c=(1, 2), d='x, y', e=exit(1)") == {
        "a": False,
        "b": "8x8",
        "c": (1, 2),
        "d": "x, y",
        "e": "exit(1)",
    }
    assert [(wrapper.path, wrapper.arguments) for wrapper in parse_wrappers("A, m.B(n=4, k=[1, 2])")] == [
        ("A", {}),
        ("m.B", {"n": 4, "k": [1, 2]}),
    ]
    with pytest.raises(VisitorError, match="name=value"):
        parse_arguments("slippery")


def test_record_command_applies_env_args_and_wrappers(workspace, tmp_path):
    PPO("MlpPolicy", gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1"))).save(tmp_path / "model.zip")
    options = [
        "--env",
        "FrozenLake-v1",
        "--env-arg",
        "is_slippery=False",
        "--wrapper",
        "FlattenObservation",
        "--episodes",
        "1",
    ]
    result = subprocess.run(
        [*COMMAND, "record", tmp_path / "model.zip", *options, "--json", "--workspace", workspace.store.root],
        capture_output=True,
    )
    assert json.loads(result.stdout)["agents"][0]["pipeline"] == [
        "FrozenLake-v1 (is_slippery=False)",
        "FlattenObservation",
    ]


def test_logged_return_uses_nearest_evaluations(workspace, tmp_path):
    model = PPO("MlpPolicy", "MountainCar-v0", seed=0)
    save_zoo_run(directory := tmp_path / "run", model, "MountainCar-v0")
    for model.num_timesteps in (1000, 3500, 9000):
        model.save(directory / f"rl_model_{model.num_timesteps}_steps.zip")
    np.savez(
        directory / "evaluations.npz",
        timesteps=[1000, 2000, 3000, 4000],
        results=np.repeat([[-200], [-150], [-120], [-100]], 5, axis=1),
    )
    with zipfile.ZipFile(directory / "code.zip", "w") as archive:
        archive.writestr("train.py", "")
    before_first_evaluation, matching, below_log, after_last_evaluation = workspace.record(
        directory, episodes=2
    )
    assert before_first_evaluation.log_comparison is after_last_evaluation.log_comparison is None
    assert (matching.spec.logged.text, matching.warnings) == ("-200 ± 0", [])
    assert "The mean return is -200, well below the -120 to -100 in evaluations.npz" in below_log.warnings[0]
    assert below_log.spec.curve.returns == (-200, -150, -120, -100)


def test_logged_return_falls_back_to_episode_buffer_or_monitor_csv(workspace, tmp_path):
    model = PPO("MlpPolicy", "MountainCar-v0", seed=0)
    model.num_timesteps = 1000
    model.save(tmp_path / "a" / "model.zip")
    (tmp_path / "a" / "monitor.csv").write_text(
        '#{"env_id": "MountainCar-v0"}\nr,l,t\n' + "-300,200,1\n" * 5 + "-9,1"
    )
    model.ep_info_buffer = deque({"r": np.float64(-100), "l": 100, "t": 1.0} for _ in range(9))
    model.save(tmp_path / "b" / "model.zip")
    monitor_agent, buffer_agent = workspace.record(
        [tmp_path / "a", tmp_path / "b"], "MountainCar-v0", episodes=1
    )
    assert (monitor_agent.warnings, monitor_agent.spec.curve.steps[-1]) == ([], 1000)
    assert "-200, and the run logged -300 ± 0 in monitor.csv" in monitor_agent.log_comparison.message
    assert "well below the -100 ± 0 in its last training episodes" in buffer_agent.warnings[0]
    assert "--sample" in buffer_agent.warnings[0]


@pytest.fixture
def hub_url(run, tmp_path):
    """The URL of a mock Hub server that holds one model in RL Zoo's upload layout."""
    with (
        zipfile.ZipFile(log_archive := tmp_path / "logs.zip", "w") as archive,
        archive.open("evaluations.npz", "w") as log,
    ):
        np.savez(log, timesteps=[2000], results=[[9, 11]])
    files = {
        "ppo-CartPole-v1.zip": (run / "CartPole-v1.zip").read_bytes(),
        "args.yml": (run / "CartPole-v1" / "args.yml").read_bytes(),
        "config.yml": (run / "CartPole-v1" / "config.yml").read_bytes(),
        "train_eval_metrics.zip": log_archive.read_bytes(),
        "replay.mp4": None,
    }
    commit = "a" * 40

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if "/resolve/" in path:
                body = files[path.rpartition("/")[2]]
            elif "/tree/" in path:
                body = json.dumps(
                    [
                        {"type": "file", "path": name, "size": len(data or b""), "oid": commit}
                        for name, data in files.items()
                    ]
                ).encode()
            else:
                body = json.dumps(
                    {
                        "id": "sb3/ppo-CartPole-v1",
                        "sha": commit,
                        "siblings": [{"rfilename": name} for name in files],
                    }
                ).encode()
            self.send_response(200 if "sb3/ppo-CartPole-v1" in path else 404)
            for header in {
                "Content-Length": len(body),
                "ETag": hashlib.sha1(body).hexdigest(),
                "X-Repo-Commit": commit,
            }.items():
                self.send_header(*map(str, header))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_record_downloads_hub_model(hub_url, workspace, tmp_path, monkeypatch):
    # The user's own token, timeouts and offline mode do not apply to the mock server.
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "HF_ENDPOINT": hub_url,
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_CACHE": tmp_path / "hf",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))

    def run_record(name):
        options = ["--episodes", "1", "--json", "--workspace", workspace.store.root]
        return subprocess.run([*COMMAND, "record", name, *options], capture_output=True, text=True)

    result = run_record("hf:sb3/ppo-CartPole-v1")
    assert result.returncode == 0, result.stderr
    [agent] = json.loads(result.stdout)["agents"]
    assert (agent["run"], agent["env"], agent["logged"]["low"]) == ("ppo-CartPole-v1", "CartPole-v1", 10)
    assert "Cannot download sb3/nothing from Hugging Face" in run_record("hf:sb3/nothing").stderr
