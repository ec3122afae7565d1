"""Deferred frames, which are rendered from a replay, and MuJoCo rendering."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.opengl import can_render_mujoco
from rlvisitor.analysis.envs.registry import make_env
from rlvisitor.analysis.envs.renderer import FrameRenderer


def sample_action(_):
    return np.random.randint(2)  # noqa: NPY002


def make_modified_cartpole(**kwargs):
    env = gym.envs.classic_control.CartPoleEnv(**kwargs)
    env.force_mag = 3.0
    return env


def record_episodes(workspace, policy, env_id, **options):
    [agent] = workspace.record(policy, env_id, **options)
    return [workspace.episode(info.id) for info in agent.episodes]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4", "LunarLander-v3"])
def test_deferred_frames_match_stored_frames(workspace, env_id):
    deferred, immediate = (
        record_episodes(workspace, sample_action, env_id, episodes=1, max_steps=45, draw_now=draw_now)[0]
        for draw_now in (False, True)
    )
    assert ("frames" in deferred.arrays, "frames" in immediate.arrays) == (False, True)
    assert deferred.frames.shape == immediate.frames.shape
    for t in (len(immediate), 3, 5, 4):
        assert np.array_equal(deferred.frames[t], immediate.frames[t])


@pytest.mark.parametrize("env_id", ["CartPole-v1", "HalfCheetah-v5"])
@pytest.mark.filterwarnings("ignore:MuJoCo")
def test_interleaved_replays_are_independent_and_clip_renders_in_one_call(tmp_path, env_id):
    assert "Cheetah" not in env_id or can_render_mujoco(), "MuJoCo needs a display, EGL or OSMesa to render."
    calls, space = [], gym.make(env_id).action_space
    workspace = Workspace(tmp_path, run=lambda function, *args: calls.append(args[-2:]) or function(*args))
    action = space.sample()
    deferred, immediate = (
        record_episodes(workspace, lambda _: action, env_id, episodes=3, max_steps=7, draw_now=draw_now)
        for draw_now in (False, True)
    )
    for t in (1, 2):
        for replayed_episode, stored_episode in zip(deferred, immediate, strict=True):
            assert np.array_equal(replayed_episode.frames[t], stored_episode.frames[t])
    calls.clear()
    workspace.clip(deferred[0].info.id, tmp_path / "clip.gif", start=1)
    assert calls == [(3, 7)]


def test_deferred_frames_are_cached_and_divergent_replay_raises(workspace, monkeypatch):
    [agent] = workspace.record(sample_action, "CartPole-v1", episodes=2)
    first, second = (info.id for info in agent.episodes)
    cached_frame = workspace.episode(first).frames[4]
    monkeypatch.setattr(gym.spec("CartPole-v1"), "entry_point", make_modified_cartpole)
    reopened_workspace = Workspace(workspace.store.root)
    assert np.array_equal(reopened_workspace.episode(first).frames[4], cached_frame)
    with pytest.raises(VisitorError, match="diverges from the recording at step 1"):
        reopened_workspace.episode(second).frames[4]


def test_env_object_defers_frames_only_if_it_matches_its_id(workspace):
    default_env, modified_env = (
        gym.make("CartPole-v1", max_episode_steps=5),
        gym.make("CartPole-v1", render_mode="rgb_array"),
    )
    modified_env.unwrapped.x_threshold = 1.0
    infos = [
        workspace.record(sample_action, env, episodes=1)[0].episodes[0] for env in (default_env, modified_env)
    ]
    assert [info.has_deferred_frames for info in infos] == [True, False]
    assert [len(workspace.episode(info.id).frames) - info.length for info in infos] == [1, 1]


def test_mujoco_camera_tracks_robot():
    env = gym.make("Hopper-v5", render_mode="rgb_array", width=64, height=64)
    renderer = FrameRenderer(env, enabled=True)
    assert not renderer.no_frames_reason
    env.reset(seed=0)
    robot, robot_pixel_counts = env.unwrapped, []
    for distance in (0, 10):
        robot.set_state(robot.init_qpos + np.eye(6)[0] * distance, robot.init_qvel)
        frame = renderer.render_frame().astype(int)
        robot_pixel_counts.append(np.sum(frame[..., 0] > frame[..., 2] + 30))
    assert robot_pixel_counts[1] == pytest.approx(robot_pixel_counts[0], rel=0.2)
    assert robot_pixel_counts[0] > 20


def test_mujoco_warns_once_through_python_and_leaves_no_log(tmp_path, monkeypatch, recwarn):
    # MuJoCo chooses its rendering back end on import, so the other tests must not inherit one.
    import mujoco

    monkeypatch.chdir(tmp_path)
    warnings.filterwarnings("error", "MuJoCo: .*QVEL")
    for _ in range(2):
        robot = make_env(EnvConfig(id="InvertedPendulum-v5"), trust=False, enable_rendering=False).unwrapped
        robot.data.qvel[0] = np.nan
        mujoco.mj_step(robot.model, robot.data)
    assert sum("QVEL" in str(warning.message) for warning in recwarn) == 1
    assert not [*tmp_path.iterdir()]
