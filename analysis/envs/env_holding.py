"""Conversion of an environment that is passed in Python to a factory that this process holds."""

import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from rlvisitor.analysis.core.conditions import format_env_args
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.held_objects import create_key, hold_local_object, hold_object
from rlvisitor.analysis.core.snapshots import create_snapshot, is_importable_module
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.borrowed_env import BorrowedEnv, freeze_statistics, pause_recorders
from rlvisitor.analysis.envs.custom_envs import (
    EnvFactory,
    call_env_factory,
    derive_key,
    get_env_name,
    list_factory_keys,
)
from rlvisitor.analysis.envs.object_arguments import convert_to_literal, read_object_arguments
from rlvisitor.analysis.envs.raw_reward_monitor import iter_env_layers
from rlvisitor.analysis.envs.rollout import seed_global_rngs
from rlvisitor.analysis.envs.simulator import TRIAL_STEPS
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.wrapper_state import WrapperState, apply_wrapper_state, list_wrappers


@dataclass(frozen=True)
class PreparedEnv:
    """A factory for an environment that was passed in Python, which `hold_factory` makes available."""

    factory: EnvFactory
    arguments: dict[str, Any]
    """The arguments that `factory` needs, to create that environment."""
    import_path: str | None = None
    local_reason: str | None = None
    """Why `factory` works only in this process, if that is known."""
    module_names: tuple[str, ...] = ()
    """The modules that a worker cannot import."""

    def compute_key(self) -> str:
        """Return a key that is equal for equal factories, so that a repeated call finds its agent."""
        with suppress(Exception):
            if not self.local_reason:
                return derive_key(create_snapshot(self.factory, self.module_names))
        return create_key()

    def hold_factory(self, config: EnvConfig, is_default: bool = True) -> None:
        """Hold the factory for `config`, and with `is_default` also for other arguments."""
        exact_key, default_key = list_factory_keys(config)
        keys = [default_key] if config.factory else [exact_key, default_key][: 1 + is_default]
        for key in keys:
            if self.local_reason:
                hold_local_object(key, self.factory, self.local_reason)
            else:
                hold_object(key, self.factory, self.module_names)


class _FactoryWithState:
    """A factory whose environments start with `state` in their wrappers."""

    def __init__(self, factory: EnvFactory, state: WrapperState) -> None:
        # `inspect.signature` follows this attribute.
        self.__wrapped__ = factory
        self._state = state

    def __call__(self, **arguments: Any) -> Any:
        wrappers = list_wrappers(env := self.__wrapped__(**arguments))
        for index, values in deepcopy(self._state).items():
            vars(wrappers[index]).update(values)
        return env


class _InstanceCopier:
    """A factory of copies of an instance."""

    def __init__(self, snapshot: bytes) -> None:
        self._snapshot = snapshot

    def __call__(self) -> Any:
        return pickle.loads(self._snapshot)


class _InstanceLender:
    """A factory that lends the one instance, whose wrappers start each use with `state`."""

    def __init__(self, env: Env, state: WrapperState) -> None:
        self._env, self._state = env, state
        self._arguments = format_env_args(read_object_arguments(env))
        self._users: list[BorrowedEnv] = []

    def __call__(self) -> BorrowedEnv:
        if format_env_args(read_object_arguments(self._env)) != self._arguments:
            raise VisitorError(
                f"the instance of {get_env_name(self._env)} has been changed since it was recorded, and "
                "could not be copied. Record the agent again."
            )
        env = BorrowedEnv(self._env, self._users)
        env.stack.enter_context(apply_wrapper_state(self._env, self._state))
        return env


def prepare_env(
    source: Env | EnvFactory, env: Env, env_args: Mapping[str, Any], copied_state: WrapperState | None = None
) -> PreparedEnv:
    """Return the factory of `source`, without holding it.

    Args:
        source: An instance, a class or a factory.
        env: `source` itself, or an environment that it created with `env_args`, which may be closed.
        copied_state: What the wrappers must start with, if they do not by themselves.
    """
    state = copied_state or {}
    module_names = _list_unimportable_modules(source, *iter_env_layers(env))
    if source is env or _returns_same_instance(source, env, env_args):
        return _prepare_instance(env, state, module_names)
    assert callable(source)
    if state:
        return PreparedEnv(_FactoryWithState(source, state), {}, module_names=module_names)
    factory, arguments = _unwrap_partial(source)
    return PreparedEnv(factory, arguments, find_import_path(factory), module_names=module_names)


def find_import_path(factory: object) -> str | None:
    """Return the "module:name" under which a new process finds `factory`, or None."""
    module_name, name = getattr(factory, "__module__", None), getattr(factory, "__qualname__", None)
    with suppress(AttributeError, KeyError):
        if module_name and name and attrgetter(name)(sys.modules[module_name]) is factory:
            return f"{module_name}:{name}" if is_importable_module(module_name) else None
    return None


def _list_unimportable_modules(*values: object) -> tuple[str, ...]:
    names = {str(getattr(getattr(value, "func", value), "__module__", "")) for value in values}
    return tuple(sorted(name for name in names if not is_importable_module(name)))


def _returns_same_instance(factory: Any, env: Env, env_args: Mapping[str, Any]) -> bool:
    """Return whether `factory` is like `lambda: env`."""
    if isinstance(factory, type):
        return False
    with closing(call_env_factory(factory, env_args, enable_rendering=False)) as other_env:
        return other_env.unwrapped is env.unwrapped


def _unwrap_partial(factory: EnvFactory) -> tuple[EnvFactory, dict[str, Any]]:
    """Split a `partial` into its function and keywords, if a workspace can store them."""
    if isinstance(factory, partial) and not factory.args and "render_mode" not in factory.keywords:
        with suppress(TypeError):
            arguments = {name: convert_to_literal(name, value) for name, value in factory.keywords.items()}
            return factory.func, arguments
    return factory, {}


def _prepare_instance(env: Env, state: WrapperState, module_names: tuple[str, ...]) -> PreparedEnv:
    """Prefer the class of `env` if it rebuilds `env`, then copies of `env`, and last `env` itself."""
    try:
        with apply_wrapper_state(env, state):
            copier = _InstanceCopier(create_snapshot(env, module_names))
        _validate_copies(env, copier, state)
    except Exception as error:
        return PreparedEnv(_InstanceLender(env, state), {}, local_reason=format_error(error))
    arguments = read_object_arguments(env)
    if env is env.unwrapped and env.spec is None and _is_rebuilt_by_class(copier, arguments):
        return PreparedEnv(type(env), arguments, find_import_path(type(env)), module_names=module_names)
    return PreparedEnv(copier, {})


def _validate_copies(env: Env, copier: _InstanceCopier, state: WrapperState) -> None:
    """Raise `VisitorError` unless a seed determines the episode of a copy, as that of `env`."""
    with copier() as copy:
        results = _play_trial(copy)
        # Otherwise each copy would repeat one episode, from the RNG state of the snapshot.
        if not data_equivalence(results, _play_trial(copy), exact=True):
            raise VisitorError("its episodes do not depend on the seed alone")
    # `EzPickle` keeps only the constructor's arguments. Other instances are not disturbed by a trial.
    if any(hasattr(layer, "__setstate__") for layer in iter_env_layers(env)):
        with apply_wrapper_state(env, state):
            if not data_equivalence(results, _play_trial(env), exact=True):
                raise VisitorError("its copy behaves differently")


def _is_rebuilt_by_class(copier: _InstanceCopier, arguments: Mapping[str, Any]) -> bool:
    with suppress(Exception), copier() as copy, type(copy)(**arguments) as rebuilt_env:
        has_same_trial = data_equivalence(_play_trial(copy), _play_trial(rebuilt_env), exact=True)
        return bool(has_same_trial) and _read_attributes(copy) == _read_attributes(rebuilt_env)
    return False


def _read_attributes(env: Env) -> dict[str, object]:
    return {
        name: value if isinstance(value, gym.Space | int | float) else cloudpickle.dumps(value)
        for name, value in vars(env).items()
        if name != "render_mode"
    }


def _play_trial(env: Env) -> list[object]:
    """Return the observations, rewards and flags of up to `TRIAL_STEPS` random steps on seed 0."""
    (action_space := deepcopy(env.action_space)).seed(0)
    with seed_global_rngs(0), ExitStack() as stack:
        pause_recorders(env, stack)
        freeze_statistics(env, stack)
        results: list[object] = [deepcopy(env.reset(seed=0)[0])]
        for _ in range(0 if env.has_wrapper_attr("action_masks") else TRIAL_STEPS):
            observation, reward, terminated, truncated, _ = env.step(action_space.sample())
            results.append((deepcopy(observation), reward, terminated, truncated))
            if terminated or truncated:
                break
    return results
