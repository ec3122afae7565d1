"""Environments and wrappers of RL Zoo and Stable-Baselines3 1.0, to load their runs without them."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation

from rlvisitor.analysis.envs.space_specs import Env

VELOCITY_INDICES = {
    "CartPole": [1, 3],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
}
GOAL_KEYS = ("observation", "desired_goal")


def mask_velocities(env: Env) -> Env:
    """Zero the velocity features of the observations, like RL Zoo's `MaskVelocityWrapper`."""
    assert env.unwrapped.spec is not None
    mask = np.ones(env.observation_space.shape or (), env.observation_space.dtype)
    mask[VELOCITY_INDICES[env.unwrapped.spec.name.removesuffix("NoVel")]] = 0
    return TransformObservation(env, lambda observation: observation * mask, env.observation_space)


def register_no_velocity_env(env_id: str) -> None:
    """Register the velocity-masked environment for an `env_id` such as CartPoleNoVel-v1."""
    name = env_id.partition("NoVel-v")[0]
    if name in VELOCITY_INDICES and not any(spec.name == f"{name}NoVel" for spec in gym.registry.values()):
        base_spec = max(
            (spec for spec in gym.registry.values() if spec.name == name), key=lambda spec: spec.version or 0
        )
        entry_point = partial(_make_no_velocity_env, base_spec.id)
        gym.register(
            base_spec.id.replace("-v", "NoVel-v"), entry_point, max_episode_steps=base_spec.max_episode_steps
        )


def _make_no_velocity_env(base_id: str, **arguments: Any) -> Env:
    return mask_velocities(gym.make(base_id, disable_env_checker=True, **arguments))


def join_goal(env: Env) -> Env:
    """Concatenate the observation and the desired goal, as the `HER` class of SB3 1.0 did."""
    dict_space: Any = env.observation_space
    size = sum(gym.spaces.flatdim(dict_space[key]) for key in GOAL_KEYS)
    space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
    return TransformObservation(env, lambda parts: np.hstack([parts[key] for key in GOAL_KEYS]), space)
