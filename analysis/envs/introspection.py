"""Inspection of an environment that is passed as a Python object."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from pydantic import ValidationError

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.specs import PASSIVE_VEC_WRAPPERS, EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.env_validation import reject_foreign_env
from rlvisitor.analysis.envs.raw_reward_monitor import get_step_limit, iter_env_layers
from rlvisitor.analysis.envs.simulator import TRIAL_STEPS
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.wrappers import PASSIVE_WRAPPERS

TRANSPARENT_WRAPPERS = (*PASSIVE_WRAPPERS, "TimeLimit", "OrderEnforcing", "PassiveEnvChecker")
"""Wrappers that change neither observations, actions nor rewards."""


@dataclass(frozen=True)
class UnwrappedVectorEnv:
    """The first sub-environment of a vector environment, with the settings of the vector wrappers."""

    env: Any
    frame_stack: int | None = None
    normaliser: Any = None
    """The `VecNormalize` wrapper, if there is one."""


def unwrap_vector_env(env: Any) -> UnwrappedVectorEnv:
    """Extract the first sub-environment of `env`. Any other `env` is passed through unchanged.

    Raises:
        VisitorError: If a vector wrapper cannot be reproduced, or the sub-environments are inaccessible.
    """
    reject_foreign_env(env)
    frame_stack = normaliser = None
    while hasattr(env, "venv") or isinstance(env, gym.vector.VectorWrapper):
        wrapper_name = type(env).__name__
        if wrapper_name == "VecFrameStack" and frame_stack is None:
            frame_stack = env.stacked_obs.n_stack
        elif wrapper_name == "VecNormalize":
            normaliser = env
        elif wrapper_name not in (*PASSIVE_VEC_WRAPPERS, *PASSIVE_WRAPPERS):
            raise VisitorError(
                f"the vector wrapper {wrapper_name} cannot be reproduced. Pass a single environment as `env`."
            )
        env = env.venv if hasattr(env, "venv") else env.env
    if hasattr(env, "num_envs") and not isinstance(env, gym.Env):
        if not hasattr(env, "envs"):
            raise VisitorError(
                f"{type(env).__name__} does not expose its sub-environments. "
                "Pass a single environment as `env`."
            )
        env = env.envs[0]
    return UnwrappedVectorEnv(env, frame_stack, normaliser)


def list_wrapper_names(env: Env) -> tuple[str, ...]:
    """Return the class names of the wrappers that may change observations or actions, innermost first."""
    names = (
        type(layer).__name__
        for layer in iter_env_layers(env)
        if isinstance(layer, gym.Wrapper) and not isinstance(layer, gym.RewardWrapper)
    )
    return tuple(name for name in names if name not in TRANSPARENT_WRAPPERS)[::-1]


def infer_env_config(env: Env) -> EnvConfig | None:
    """Return a config that rebuilds `env` for replay, or None.

    `env` must be one of Gymnasium's built-in environments, and match the rebuilt one in a short trial.
    """
    spec = env.unwrapped.spec
    wrappers = [*iter_env_layers(env)][:-1]
    if spec is None or any(type(wrapper).__name__ not in TRANSPARENT_WRAPPERS for wrapper in wrappers):
        return None
    if not registry.is_exactly_replayable(EnvConfig(id=spec.id)):
        return None
    registered_spec = gym.spec(spec.id)
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    if (step_limit := get_step_limit(env)) != registered_spec.max_episode_steps:
        kwargs["max_episode_steps"] = step_limit or -1
    try:
        arguments = EnvConfig(id=spec.id, arguments=kwargs).arguments
    except ValidationError:
        return None
    overrides = {
        key: value for key, value in arguments.items() if registered_spec.kwargs.get(key, ...) != value
    }
    config = EnvConfig(id=spec.id, arguments=overrides)
    with registry.make_env(config, trust=False, enable_rendering=False) as reference_env:
        has_same_attributes = _read_float_attributes(env) == _read_float_attributes(reference_env)
        is_equivalent = has_same_attributes and _has_same_trajectory(env, reference_env)
    return config if is_equivalent else None


def _read_float_attributes(env: Env) -> dict[str, Any]:
    """Reset `env` and return its float attributes, since a modified one may not affect a short trial."""
    env.reset(seed=0)
    return {
        name: value for name, value in vars(env.unwrapped).items() if isinstance(value, float | np.floating)
    }


def _has_same_trajectory(env: Env, reference_env: Env) -> bool:
    reference_env.action_space.seed(0)
    for _ in range(TRIAL_STEPS):
        action = reference_env.action_space.sample()
        actual, expected = env.step(action)[:4], reference_env.step(action)[:4]
        if not data_equivalence(actual, expected, exact=True):
            return False
        _, _, terminated, truncated = actual
        if terminated or truncated:
            break
    return True
