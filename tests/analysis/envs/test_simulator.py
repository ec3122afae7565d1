"""Environments are created and stepped as in Gymnasium, ALE and Stable-Baselines3."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.argument_parsing import parse_wrappers
from rlvisitor.analysis.envs.introspection import infer_env_config
from rlvisitor.analysis.envs.renderer import FrameRenderer
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.wrappers import compute_action_repeat
from tests.support.envs import Corridor


def test_reused_simulator_without_atari_wrapper_repeats_score():
    simulator = Simulator.from_config(EnvConfig(id="ALE/Skiing-v5", arguments={"obs_type": "ram"}))
    scores = []
    for _ in range(2):
        with simulator:
            simulator.reset(0)
            scores.append(sum(simulator.step(np.array(0)).reward for _ in range(5)))
    assert scores[0] == scores[1] < 0


def test_time_limit_under_atari_wrapper_counts_frames():
    config = EnvConfig(
        id="PongNoFrameskip-v4",
        arguments={"max_episode_steps": 20},
        wrappers=parse_wrappers("AtariWrapper(noop_max=0)"),
    )
    simulator = Simulator.from_config(config)
    simulator.reset(0)
    # The reset takes two actions, for four frames each.
    assert [simulator.step(np.array(0)).truncated for _ in range(3)] == [False, False, True]


def test_step_limit_is_smallest_time_limit_with_or_without_spec():
    assert Simulator(TimeLimit(Corridor(), 50_000), EnvConfig(id="Corridor")).step_limit == 50_000
    assert infer_env_config(TimeLimit(gym.make("CartPole-v1"), 1000)) == EnvConfig(id="CartPole-v1")


@pytest.mark.parametrize(
    ("retired", "successor", "arguments"),
    [
        ("PongDeterministic-v4", "Pong-v4", {"frameskip": 4}),
        ("Pong-ramNoFrameskip-v4", "PongNoFrameskip-v4", {"obs_type": "ram"}),
        ("ALE/Pong-ram-v5", "ALE/Pong-v5", {"obs_type": "ram"}),
    ],
)
def test_resolve_env_config_translates_retired_atari_id(retired, successor, arguments):
    assert registry.resolve_env_config(EnvConfig(id=retired), False)[0] == EnvConfig(
        id=successor, arguments=arguments
    )


class WrappedCorridor(gym.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(Corridor(3, render_mode))


@pytest.mark.parametrize(
    ("entry_point", "expected_mode"),
    [
        (lambda render_mode=None: Corridor(3, render_mode), "rgb_array"),
        (WrappedCorridor, "rgb_array"),
        (lambda: Corridor(3, None), None),
        (lambda render_mode=None: Corridor(3, {None: None}[render_mode]), None),
    ],
)
def test_make_env_tries_render_mode_for_entry_point_without_metadata(monkeypatch, entry_point, expected_mode):
    monkeypatch.setitem(gym.registry, "Custom-v0", gym.envs.registration.EnvSpec("Custom-v0", entry_point))
    assert registry.make_env(EnvConfig(id="Custom-v0"), False).render_mode == expected_mode


@pytest.mark.parametrize(
    ("env_id", "display", "driver"),
    [("CartPole-v1", "", "offscreen"), ("CartPole-v1", ":0", None), ("Gridworld-v0", "", None)],
)
def test_video_driver_is_set_only_while_a_builtin_env_renders_headless(monkeypatch, env_id, display, driver):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("os.environ", {"DISPLAY": display})
    env, drivers = registry.make_env(EnvConfig(id=env_id), False), []
    env.render = lambda: drivers.append(os.environ.get("SDL_VIDEODRIVER")) or np.zeros((2, 2, 3))
    FrameRenderer(env, True).render_frame()
    assert (drivers, os.environ) == ([driver], {"DISPLAY": display})


@pytest.mark.parametrize(
    ("wrappers", "expected"),
    [("", 1), ("AtariWrapper", 4), ("AtariWrapper(frame_skip=1)", 1), ("FrameSkip", 4)],
)
def test_compute_action_repeat_counts_skipped_frames(wrappers, expected):
    assert compute_action_repeat(EnvConfig(id="ALE/Pong-v5", wrappers=parse_wrappers(wrappers))) == expected
