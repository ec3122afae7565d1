"""Rejection of objects that are not one Gymnasium environment, each with the way to make it one."""

import inspect
from annotationlib import Format
from types import ModuleType

import gymnasium as gym

from rlvisitor.analysis.core.errors import VisitorError

PETTINGZOO_REMEDY = (
    "rlvisitor records one agent: wrap it in a gymnasium.Env whose `step` also plays the other agents, "
    "as in docs/environments.md."
)
OLD_GYM_REMEDY = (
    "Port it to gymnasium.Env, or run `pip install shimmy` and pass a factory that returns "
    "shimmy.GymV21CompatibilityV0(env=env), or GymV26CompatibilityV0 for gym 0.26."
)


def reject_foreign_package(module_name: str, name: str) -> None:
    """Raise `VisitorError` if the environment `name`, from `module_name`, is PettingZoo's or old Gym's."""
    match module_name.partition(".")[0]:
        case "pettingzoo":
            raise VisitorError(f"{name} is a multi-agent PettingZoo environment. {PETTINGZOO_REMEDY}")
        case "gym":
            raise VisitorError(f"{name} is an environment of the old `gym` package. {OLD_GYM_REMEDY}")


def reject_foreign_env(source: object) -> None:
    """Raise `VisitorError` if `source` is a PettingZoo or old Gym environment, or its class or module."""
    if isinstance(source, ModuleType):
        # A third-party PettingZoo module, such as one of mpe2, has the environment's class as `raw_env`.
        reject_foreign_package(source.__name__, source.__name__)
        source = getattr(source, "raw_env", None)
    if isinstance(source, gym.Env) or (isinstance(source, type) and issubclass(source, gym.Env)):
        return
    source_class = source if isinstance(source, type) else type(source)
    for base in source_class.__mro__:
        reject_foreign_package(base.__module__, _get_display_name(source))


def validate_env(env: object) -> None:
    """Raise `VisitorError` unless `env` is one Gymnasium environment with the current API and its spaces."""
    reject_foreign_env(env)
    name = type(env).__name__
    if not isinstance(env, gym.Env):
        hint = ""
        if hasattr(env, "num_envs"):
            hint = " Return a single environment from the factory, not a vector of them."
        elif hasattr(env, "step") and hasattr(env, "reset"):
            hint = " Make its class a subclass of gymnasium.Env."
        raise VisitorError(f"`env` must be one Gymnasium environment, its id or a factory, got {name}.{hint}")
    parameters = inspect.signature(env.reset, annotation_format=Format.STRING).parameters
    if "seed" not in parameters and all(item.kind is not item.VAR_KEYWORD for item in parameters.values()):
        raise VisitorError(
            f"{name} has the API of the old `gym` package. Its `reset(*, seed=None, options=None)` must "
            "return (observation, info), and its `step` (observation, reward, terminated, truncated, info)."
        )
    for attribute in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, attribute, None), gym.Space):
            raise VisitorError(f"`{name}.{attribute}` must be a Gymnasium space, got {type(space).__name__}.")


def _get_display_name(source: object) -> str:
    if isinstance(source, type):
        return source.__name__
    metadata = getattr(source, "metadata", None)
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return str(name or type(getattr(source, "unwrapped", source)).__name__)
