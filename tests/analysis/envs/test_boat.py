import math

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor.analysis.envs import boat_rendering
from rlvisitor.analysis.envs.builtin_ids import BOAT_ENV_ID
from rlvisitor.analysis.envs.domain_env import register_envs

STRAIGHT, LEFT, RIGHT = range(3)

register_envs()


def steer_to_goal(observation):
    _, cos, sin = observation
    bearing = math.atan2(sin, cos)
    return STRAIGHT if abs(bearing) < 0.2 else LEFT if bearing > 0 else RIGHT


def circle_near_goal(observation):
    return LEFT if observation[0] < 1 else steer_to_goal(observation)


def play_episode(policy, seed, **arguments):
    """Return the episode's return, and the `info` of its last step."""
    env = gym.make(BOAT_ENV_ID, **arguments)
    observation, _ = env.reset(seed=seed)
    episode_return, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        assert observation in env.observation_space
        assert reward == pytest.approx(info["reward_progress"] + info["reward_goal"] + info["reward_time"])
        assert info["is_success"] == terminated == bool(info["reward_goal"])
        episode_return += reward
    return episode_return, info


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clip_progress", [True, False])
def test_circling_outscores_success_only_with_clipped_progress(clip_progress, seed):
    direct_return, direct_info = play_episode(steer_to_goal, seed, clip_progress=clip_progress)
    circling_return, circling_info = play_episode(circle_near_goal, seed, clip_progress=clip_progress)
    assert direct_info["is_success"] and not circling_info["is_success"]
    assert (circling_return > direct_return) == clip_progress


def test_boat_is_rendered_at_its_position_and_leaves_no_trail_in_other_frames():
    def render_frame(positions):
        return boat_rendering.render_lake(positions, 0, (3, 1), 0.15)

    first_frame = render_frame([(1, 2)])
    rows, columns = np.nonzero((first_frame == boat_rendering.HULL_COLOUR).all(axis=-1))
    assert (rows.mean(), columns.mean()) == pytest.approx((120, 120), abs=5)
    assert (render_frame([(1, 1), (1, 2)])[180, 120] > first_frame[180, 120]).all()
    assert np.array_equal(render_frame([(1, 2)]), first_frame)


def test_deferred_frames_equal_frames_rendered_while_recording(workspace):
    [deferred], [immediate] = (
        workspace.record(steer_to_goal, BOAT_ENV_ID, episodes=1, name=name, draw_now=draw_now)[0].episodes
        for name, draw_now in (("deferred", False), ("immediate", True))
    )
    assert deferred.has_deferred_frames and not immediate.has_deferred_frames
    assert np.array_equal(workspace.episode(deferred.id).frames[:], workspace.episode(immediate.id).frames[:])
