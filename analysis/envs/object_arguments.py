"""The arguments of an environment that is passed as a Python object. They are part of its condition."""

import annotationlib
import dis
import inspect
import math
import re
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arguments import MAX_DEPTH
from rlvisitor.analysis.core.conditions import is_private_argument
from rlvisitor.analysis.envs.space_specs import Env

# These configure a process or its output, and not the task.
_IGNORED_NAME_PATTERN = re.compile(
    r"(?:^|_)(?:seed|render|verbose|debug|rank|port|worker|env_id|env_idx)(?:_|$)"
)


def read_object_arguments(env: Env) -> dict[str, Any]:
    """Return the non-default arguments of `env`, except private ones and those that are not literals.

    They are those of `gym.make`, or else the constructor's parameters that are attributes of the same name.
    """
    unwrapped = env.unwrapped
    spec = getattr(unwrapped, "spec", None)
    if spec and spec.id in gym.registry:
        values, defaults = spec.kwargs, gym.registry[spec.id].kwargs
    else:
        values, defaults = _read_constructor_arguments(unwrapped)
    arguments = {}
    for name, value in values.items():
        try:
            literal = convert_to_literal(name, value)
        except TypeError:
            continue
        is_default = repr(defaults.get(name, ...)) == repr(value) or (
            isinstance(defaults.get(name), int | float) and defaults[name] == literal
        )
        if not (is_default or _IGNORED_NAME_PATTERN.search(name)):
            arguments[name] = literal
    return arguments


def _read_constructor_arguments(env: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the attribute and the default of each constructor parameter that is not episode state."""
    try:
        parameters = inspect.signature(
            type(env).__init__, annotation_format=annotationlib.Format.STRING
        ).parameters
    except TypeError, ValueError:
        return {}, {}
    state_names = {
        instruction.argval
        for method_name in ("reset", "step")
        if inspect.isfunction(method := getattr(type(env), method_name, None))
        for instruction in dis.get_instructions(method)
        if instruction.opname == "STORE_ATTR"
    }
    attributes = getattr(env, "__dict__", {})
    names = [name for name in parameters if name in attributes and name not in state_names]
    return {name: attributes[name] for name in names}, {name: parameters[name].default for name in names}


def convert_to_literal(name: str, value: Any, depth: int = 0) -> Any:
    """Return `value` as JSON values and tuples, or raise `TypeError` if it has another or a private part."""
    if isinstance(value, np.generic):
        value = value.item()
    if depth < MAX_DEPTH // 2:
        if type(value) in (list, tuple):
            return type(value)(convert_to_literal(name, item, depth + 1) for item in value)
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: convert_to_literal(f"{name}_{key}", item, depth + 1) for key, item in value.items()}
    is_scalar = (
        value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
    )
    if not is_scalar or is_private_argument(name, value):
        raise TypeError(f"The argument {name!r} cannot be stored.")
    return value
