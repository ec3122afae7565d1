"""The settings of an environment and its wrappers that an evaluation could have got wrong."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.rollout import seed_global_rngs
from rlvisitor.analysis.envs.simulator import TRIAL_STEPS, Simulator
from rlvisitor.analysis.envs.wrappers import PASSIVE_WRAPPERS, get_library_name, read_wrapper_parameters

MAX_VERSION_COUNT = 3
# The largest difference between equivalent versions, relative to the largest observed magnitude.
EQUIVALENCE_TOLERANCE = 0.05


class Version(NamedTuple):
    """Another registered version of an environment."""

    id: str
    step_limit: int | None
    is_equivalent: bool
    """Whether the same seed and random actions give nearly the same observations."""


class ProtocolSettings(NamedTuple):
    """What only a process that imports the environment and its wrappers can tell."""

    wrapper_parameters: dict[int, dict[str, tuple[Any, Any]]]
    """By the index of each wrapper that is not passive, the value and the default of each plain parameter."""
    env_defaults: dict[str, Any]
    """The registered or signature default of each plain argument, and of `max_episode_steps`."""
    versions: tuple[Version, ...]


def inspect_settings(
    config: EnvConfig, trust: bool, lists_versions: bool = True, on_step: Callable[[], None] = lambda: None
) -> ProtocolSettings:
    """Read the parameters of the environment and wrappers of `config`, and compare its versions.

    Args:
        lists_versions: Whether to list the other versions, which runs their simulators.
        on_step: Called before a simulator is created, and before each of its steps.
    """
    env_defaults = registry.read_env_defaults(config, trust)
    wrapper_parameters = {
        index: {
            name: (value, default if _is_plain(default) else None)
            for name, (value, default) in read_wrapper_parameters(wrapper, trust).items()
            if _is_plain(value)
        }
        for index, wrapper in enumerate(config.wrappers)
        if get_library_name(wrapper) not in PASSIVE_WRAPPERS
    }
    return ProtocolSettings(
        wrapper_parameters,
        {name: value for name, value in env_defaults.items() if _is_plain(value) and name != "render_mode"},
        _list_versions(config, trust, on_step) if lists_versions and not config.is_custom else (),
    )


def _is_plain(value: object) -> bool:
    """Return whether `value` can be stored in a condition."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _list_versions(config: EnvConfig, trust: bool, on_step: Callable[[], None]) -> tuple[Version, ...]:
    if registry.is_atari(config.id):
        # Atari's other versions differ only in `frameskip` and `repeat_action_probability`.
        env_id = f"{gym.spec(config.id).name}NoFrameskip-v4"
        return (Version(env_id, None, False),) if env_id in gym.registry else ()
    return tuple(
        Version(env_id, gym.spec(env_id).max_episode_steps, _is_equivalent(config, env_id, trust, on_step))
        for env_id in registry.list_other_versions(config.id)[:MAX_VERSION_COUNT]
    )


def _is_equivalent(config: EnvConfig, env_id: str, trust: bool, on_step: Callable[[], None]) -> bool:
    # A version that fails here also fails in its trials, which report the error.
    with suppress(Exception):
        expected = _play_random_actions(config, trust, on_step)
        actual = _play_random_actions(config.model_copy(update={"id": env_id}), trust, on_step)
        tolerance = EQUIVALENCE_TOLERANCE * np.abs(expected).max()
        return expected.shape == actual.shape and bool(np.abs(expected - actual).max() <= tolerance)
    return False


def _play_random_actions(config: EnvConfig, trust: bool, on_step: Callable[[], None]) -> Array:
    """Return the concatenated observations of up to `TRIAL_STEPS` steps on seed 0."""
    on_step()
    with Simulator.from_config(config, trust=trust, enable_rendering=False) as simulator, seed_global_rngs(0):
        time_steps = [simulator.reset(0)]
        while len(time_steps) <= TRIAL_STEPS and not (time_steps[-1].terminated or time_steps[-1].truncated):
            on_step()
            time_steps.append(simulator.step(np.asarray(simulator.env.action_space.sample())))
    parts = [part.ravel() for time_step in time_steps for part in time_step.observation.values()]
    return np.concatenate(parts, dtype=np.float64)
