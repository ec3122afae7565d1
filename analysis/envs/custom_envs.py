"""Environments that a class or a factory creates: one that this process holds, or one with an import path."""

import hashlib
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from rlvisitor.analysis.core.conditions import format_env_args
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.held_objects import (
    KEY_LENGTH,
    PERMANENT_ENV_REMEDY,
    get_code_scope,
    load_held_object,
)
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.borrowed_env import (
    BorrowedEnv,
    CleanupWrapper,
    freeze_statistics,
    pause_recorders,
    validate_not_borrowed,
)
from rlvisitor.analysis.envs.env_validation import reject_foreign_env, validate_env
from rlvisitor.analysis.envs.object_arguments import read_object_arguments
from rlvisitor.analysis.envs.raw_reward_monitor import get_step_limit, iter_env_layers
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.wrappers import read_default_arguments

EnvFactory = Callable[..., Any]
STEP_LIMIT_ARGUMENT = "max_episode_steps"


def get_env_name(env: Any) -> str:
    """Return the id of `env`, or else its domain name or class name."""
    spec = getattr(env.unwrapped, "spec", None)
    return str(spec.id if spec else getattr(env.unwrapped, "domain_name", type(env.unwrapped).__name__))


def derive_key(*parts: object) -> str:
    """Return the key of the held object that `parts` identify."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:KEY_LENGTH]


def list_factory_keys(config: EnvConfig) -> tuple[str, str]:
    """Return the keys of the factory for exactly `config.arguments`, and of that for any others.

    They differ because each condition of one agent may have been recorded in another object.
    """
    key = config.object_key or derive_key("factory", config.factory)
    return derive_key(key, format_env_args(config.arguments)), key


def validate_env_import(reference: str, trust: bool) -> None:
    """Raise `VisitorError` unless the module of `reference`, a "module:name", may be imported."""
    if not (trust or reference in get_code_scope().allowed_envs):
        raise VisitorError(
            f"loading the module {reference.partition(':')[0]} runs code, which requires trust. If you trust "
            "its source, use the command line with --trust (in Python, trust=True), or start the dashboard "
            f"with --environment {reference}."
        )


def load_env_factory(config: EnvConfig, trust: bool) -> EnvFactory:
    """Return the factory of a custom `config`. One that this process holds needs no `trust`."""
    for key in list_factory_keys(config):
        if (held_factory := load_held_object(key)) is not None:
            return held_factory  # type: ignore[no-any-return]
    if config.factory is None:
        raise VisitorError(f"the environment {config.id} was a Python object. {PERMANENT_ENV_REMEDY}")
    validate_env_import(config.factory, trust)
    try:
        factory: EnvFactory = resolve_name(config.factory)
    except Exception as error:
        raise VisitorError(
            f"{config.factory} cannot be imported ({format_error(error)}). "
            "Its directory must be on PYTHONPATH."
        ) from error
    reject_foreign_env(factory)
    if isinstance(factory, gym.Env) or not callable(factory):
        raise VisitorError(
            f"{config.factory} must be an environment's class or a function that returns an environment, "
            f"got {type(factory).__name__}."
        )
    return factory


def call_env_factory(factory: EnvFactory, arguments: Mapping[str, Any], enable_rendering: bool) -> Env:
    """Create an environment with `arguments`. One that `factory` does not take must be its own choice."""
    passed_arguments = {
        name: value
        for name, value in arguments.items()
        if name != "render_mode" and _accepts_argument(factory, name)
    }
    env = None
    if enable_rendering and _accepts_argument(factory, "render_mode") and _may_render(factory):
        # If it rejects `render_mode`, retry without. Any other error is then raised again.
        with suppress(Exception):
            env = factory(**passed_arguments, render_mode="rgb_array")
    if env is None:
        env = factory(**passed_arguments)
    validate_env(env)
    other_arguments = {
        name: arguments[name] for name in arguments.keys() - {*passed_arguments, "render_mode"}
    }
    step_limit = other_arguments.pop(STEP_LIMIT_ARGUMENT, None)
    if other_arguments and (
        unmet := {*format_env_args(other_arguments)} - {*format_env_args(read_object_arguments(env))}
    ):
        env.close()
        raise VisitorError(
            f"{get_env_name(env)} cannot be created with {min(unmet)}, because its class or factory has no "
            "such parameter. An instance takes no arguments."
        )
    return env if step_limit is None else _set_step_limit(env, step_limit)


@contextmanager
def open_env_source(
    source: Env | EnvFactory, arguments: Mapping[str, Any], enable_rendering: bool
) -> Iterator[Env]:
    """Yield the instance `source`, or an environment that it creates, which alone is closed afterwards."""
    reject_foreign_env(source)
    with ExitStack() as stack:
        if callable(source) and not isinstance(source, gym.Env):
            env = call_env_factory(source, arguments, enable_rendering)
            stack.callback(env.close)
        else:
            validate_env(env := source)
            if arguments:
                raise VisitorError("`env_args` apply to an id, a class or a factory, not to an instance.")
        # The factory of the training environment may include `RecordEpisodes`.
        pause_recorders(env, stack)
        yield env


def make_custom_env(config: EnvConfig, trust: bool, enable_rendering: bool) -> Env:
    """Create the environment of a custom `config`, with frozen statistics and paused recorders."""
    factory = load_env_factory(config, trust)
    try:
        env = call_env_factory(factory, config.arguments, enable_rendering)
    except VisitorError:
        raise
    except Exception as error:
        name = config.factory or config.id
        raise VisitorError(f"the environment {name} cannot be created: {format_error(error)}") from error
    stack = env.stack if isinstance(env, BorrowedEnv) else ExitStack()
    freeze_statistics(env, stack)
    has_recorders = pause_recorders(env, stack)
    return CleanupWrapper(env, stack) if has_recorders and not isinstance(env, BorrowedEnv) else env


def resolve_custom_config(config: EnvConfig, trust: bool) -> EnvConfig:
    """Return a custom `config` with the name and the arguments of the environment that it creates."""
    with make_custom_env(config, trust, enable_rendering=False) as env:
        for layer in iter_env_layers(env):
            if isinstance(layer, gym.wrappers.NormalizeObservation) and layer.obs_rms.count < 2:
                raise VisitorError(
                    "the environment's NormalizeObservation has no statistics. "
                    "Set its `obs_rms` in the factory to that of training."
                )
        arguments = read_factory_arguments(load_env_factory(config, trust), env) | config.arguments
        env_id = get_env_name(env)
    return config.model_copy(update={"id": env_id, "arguments": arguments})


def read_factory_arguments(factory: EnvFactory, env: Env) -> dict[str, Any]:
    """Return the arguments that `factory` chose for `env`, as far as passing them back changes nothing."""
    defaults = read_default_arguments(factory)
    return {
        name: value
        for name, value in read_object_arguments(env).items()
        if not _accepts_argument(factory, name) or repr(defaults.get(name)) == repr(value)
    }


def read_custom_defaults(config: EnvConfig, trust: bool) -> dict[str, Any]:
    """Return the defaults of the factory of `config`, with the time limit of its environment."""
    arguments = {name: value for name, value in config.arguments.items() if name != STEP_LIMIT_ARGUMENT}
    with make_custom_env(config.model_copy(update={"arguments": arguments}), trust, False) as env:
        step_limit = get_step_limit(env)
    return read_default_arguments(load_env_factory(config, trust)) | {STEP_LIMIT_ARGUMENT: step_limit}


def _accepts_argument(factory: EnvFactory, name: str) -> bool:
    try:
        parameters = inspect.signature(factory, annotation_format=Format.STRING).parameters
    except TypeError, ValueError:
        return False
    has_variadic_keywords = any(item.kind is item.VAR_KEYWORD for item in parameters.values())
    # A class without a constructor can have the signature of `typing.Generic`'s.
    has_constructor = not isinstance(factory, type) or factory.__init__ is not object.__init__  # type: ignore[misc]
    return has_constructor and (name in parameters or (has_variadic_keywords and name != STEP_LIMIT_ARGUMENT))


def _may_render(factory: EnvFactory) -> bool:
    metadata = getattr(factory, "metadata", None)
    modes = metadata.get("render_modes") if isinstance(metadata, dict) else None
    return not modes or "rgb_array" in modes


def _set_step_limit(env: Env, step_limit: int) -> Env:
    """Replace the time limit of `env`. As in `gymnasium.make`, -1 stands for none."""
    validate_not_borrowed(env)
    time_limits = [layer for layer in iter_env_layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    if step_limit == -1 and time_limits:
        raise VisitorError(f"the TimeLimit of {get_env_name(env)} cannot be removed. Change its factory.")
    for time_limit in time_limits:
        time_limit._max_episode_steps = step_limit
    return env if time_limits or step_limit == -1 else gym.wrappers.TimeLimit(env, step_limit)
