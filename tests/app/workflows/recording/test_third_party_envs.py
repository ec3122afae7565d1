"""Differential tests: saved zips, recorded by worker processes, against plain SB3 and Gymnasium."""

import os

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np
import pytest
from minigrid.wrappers import FlatObsWrapper
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.files import save_zoo_run

SEED = 3
SMALL_PPO = {"n_steps": 8, "batch_size": 8, "seed": 1, "policy_kwargs": {"net_arch": [8]}}
HIGHWAY_CONFIG = {"vehicles_count": 4, "screen_width": 120, "screen_height": 48}
PIXEL_HIGHWAY_CONFIG = HIGHWAY_CONFIG | {
    "observation": {
        "type": "GrayscaleObservation",
        "observation_shape": (64, 40),
        "stack_size": 4,
        "weights": [0.3, 0.6, 0.1],
    }
}


@pytest.fixture(autouse=True)
def unset_video_driver(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "")
    monkeypatch.delenv("SDL_VIDEODRIVER")


def assert_matches_reference(episode, env, model, normalize=lambda observation: observation, replay=False):
    """Run `model` in `env` as a user's script would. With `replay`, take the recorded actions instead."""
    observation, _ = env.reset(seed=SEED)
    for t in range(episode.info.length + 1):
        np.testing.assert_array_equal(episode.observations[t], normalize(observation))
        if env.render_mode:
            np.testing.assert_array_equal(episode.frames[t], env.render())
        if t == episode.info.length:
            break
        action = (
            episode.actions[t] if replay else model.predict(normalize(observation), deterministic=True)[0]
        )
        # NumPy's tanh and torch's differ in the last bit, which a chaotic simulator would amplify.
        np.testing.assert_allclose(episode.actions[t], action, rtol=0, atol=1e-6)
        observation, reward, terminated, *_ = env.step(episode.actions[t])
        assert episode.rewards[t] == reward
    assert episode.info.terminated == terminated
    env.close()


@pytest.mark.parametrize(
    ("policy", "config"), [("MlpPolicy", HIGHWAY_CONFIG), ("CnnPolicy", PIXEL_HIGHWAY_CONFIG)]
)
def test_highway_env_matches_gymnasium(workspace, tmp_path, policy, config):
    env = gym.make("highway-fast-v0", config=config, render_mode="rgb_array")
    model = PPO(policy, env, **SMALL_PPO)
    model.save(tmp_path / "model.zip")
    [agent] = workspace.record(
        tmp_path / "model.zip",
        "highway-fast-v0",
        env_args=f"config={config}",
        episodes=1,
        seed=SEED,
        max_steps=4,
    )
    episode = workspace.episode(agent.episodes[0].id)
    assert episode.frames[1].max() == 255
    assert (agent.warnings, agent.spec.env.arguments) == ([], {"config": config})
    assert_matches_reference(episode, env, model)


def test_live_recording_leaves_video_driver_unset(workspace):
    [agent] = workspace.record(
        lambda _: 1, "highway-fast-v0", env_args={"config": HIGHWAY_CONFIG}, episodes=1, max_steps=3
    )
    assert "SDL_VIDEODRIVER" not in os.environ
    assert workspace.episode(agent.episodes[0].id).frames[1].max() == 255


def test_blank_frames_and_observations_are_reported(workspace, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    [agent] = workspace.record(
        lambda _: 1, "highway-fast-v0", env_args={"config": PIXEL_HIGHWAY_CONFIG}, episodes=1, max_steps=3
    )
    assert [warning.partition(",")[0] for warning in agent.warnings] == [
        "The image observations never change in 1 episode",
        "The frames never change in 1 episode",
    ]


def test_constant_frames_of_stationary_agent_are_not_reported(workspace):
    pick_up = 3
    [agent] = workspace.record(
        lambda _: pick_up, "MiniGrid-Empty-5x5-v0", wrappers="ImgObsWrapper", episodes=1, max_steps=5
    )
    frames = workspace.episode(agent.episodes[0].id).frames
    np.testing.assert_array_equal(frames[0], frames[5])
    assert agent.warnings == []


def test_minigrid_matches_gymnasium_and_is_sampled_by_default(workspace, tmp_path):
    env_id = "MiniGrid-Empty-Random-5x5-v0"
    env = FlatObsWrapper(gym.make(env_id, render_mode="rgb_array"))
    model = PPO("MlpPolicy", env, **SMALL_PPO)
    save_zoo_run(tmp_path / "run", model, env_id, {"env_wrapper": "minigrid.wrappers.FlatObsWrapper"})
    options = {"episodes": 1, "seed": SEED, "max_steps": 12}
    [agent] = workspace.record(tmp_path / "run", **options)
    assert [info.greedy for info in agent.episodes] == [False]
    assert_matches_reference(workspace.episode(agent.episodes[0].id), env, model, replay=True)
    [agent] = workspace.record(agent, greedy=True, **options)
    [greedy] = (info for info in agent.episodes if info.greedy)
    assert_matches_reference(workspace.episode(greedy.id), env, model)


def test_mujoco_with_vec_normalize_matches_sb3(workspace, tmp_path):
    statistics = VecNormalize(make_vec_env("Hopper-v5", seed=0))
    model = SAC("MlpPolicy", statistics, buffer_size=100, seed=0, policy_kwargs={"net_arch": [8]}).learn(60)
    (tmp_path / "run").mkdir()
    model.save(tmp_path / "run" / "agent.zip")
    statistics.save(tmp_path / "run" / "hopper_statistics.pkl")
    [agent] = workspace.record(
        tmp_path / "run", "Hopper-v5", episodes=1, seed=SEED, max_steps=40, frames=False
    )
    episode = workspace.episode(agent.episodes[0].id)
    assert_matches_reference(episode, gym.make("Hopper-v5"), model, statistics.normalize_obs)
