"""The state that observation wrappers accumulate across episodes, such as running means."""

import pickle
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.raw_reward_monitor import iter_env_layers
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.vector_inspection import SubEnvInfo, is_library_class

MAX_STATE_DEPTH = 4
PROBE_STEPS = 5

WrapperState = dict[int, dict[str, Any]]
"""Attribute values by wrapper index. Index 0 is the outermost wrapper."""


def read_wrapper_state(simulator: Simulator) -> WrapperState:
    """Return a copy of the attributes that the environment's observation wrappers keep across episodes."""
    wrappers = list_wrappers(simulator.env)
    probed = {
        index: {name: value for name, value in vars(wrapper).items() if _is_numeric_state(value)}
        for index, wrapper in enumerate(wrappers)
        if isinstance(wrapper, gym.ObservationWrapper) and not is_library_class(type(wrapper))
    }
    changing = _find_changing_attributes(simulator, probed) if any(probed.values()) else {}
    state = {
        index: {
            name: deepcopy(getattr(wrapper, name))
            for name in sorted({*find_statistics_attributes(wrapper), *changing.get(index, ())})
        }
        for index, wrapper in enumerate(wrappers)
    }
    return {index: values for index, values in state.items() if values}


def find_statistics_attributes(wrapper: Env) -> list[str]:
    """Find statistics by name, which also works for a wrapper that is frozen and so does not update them."""
    if is_library_class(type(wrapper)):
        return ["obs_rms"] if "obs_rms" in vars(wrapper) else []
    names = [
        name
        for name, value in vars(wrapper).items()
        if re.search(r"(^|_)(mean|var|std|rms)$", name)
        and not isinstance(value, int | float | np.generic | str | None)
        and _is_numeric_state(value)
    ]
    return names if any(name.endswith(("mean", "rms")) for name in names) else []


def copy_from_training(state: WrapperState, env: Env, vector: Any, sub_env: SubEnvInfo) -> WrapperState:
    """Return the values of `state`'s attributes in the first sub-environment of the SB3 `vector`.

    Wrappers are paired by class name, innermost first. Those that `sub_env` lacks are omitted.
    """
    names = [type(wrapper).__name__ for wrapper in list_wrappers(env)]
    base, copied = vector.unwrapped, {}
    for index, values in state.items():
        matches = [other for other, wrapper in enumerate(sub_env.wrappers) if wrapper.name == names[index]]
        if (rank := names[index:].count(names[index])) > len(matches):
            continue
        if hasattr(base, "envs"):
            source = vars(list_wrappers(base.envs[0])[matches[-rank]])
            copied[index] = {name: deepcopy(source[name]) for name in values if name in source}
            continue
        _validate_readable_from_worker(names[index], index, state)
        copied[index] = {name: base.get_attr(name, 0)[0] for name in values if base.has_attr(name)}
    return copied


@contextmanager
def apply_wrapper_state(env: Env, state: WrapperState) -> Iterator[None]:
    """Set the wrappers' attributes to a copy of `state` inside the block, and restore them afterwards."""
    wrappers = list_wrappers(env)
    originals = {
        index: {name: getattr(wrappers[index], name, None) for name in values}
        for index, values in state.items()
    }
    for index, values in deepcopy(state).items():
        vars(wrappers[index]).update(values)
    try:
        yield
    finally:
        for index, values in originals.items():
            vars(wrappers[index]).update(values)


def is_untrained(running_mean_std: Any) -> bool:
    """Return whether a `RunningMeanStd` has its initial values, or only the update of one reset."""
    mean, var, count = (getattr(running_mean_std, name, None) for name in ("mean", "var", "count"))
    if mean is None or var is None or count is None:
        return False
    return bool(round(float(count)) == 1 or (np.all(mean == 0) and np.all(var == 1)))


def is_same_state(first: Any, second: Any) -> bool:
    first_leaves, second_leaves = ([*_iter_leaves(value)] for value in (first, second))
    if len(first_leaves) != len(second_leaves):
        return False
    return all(map(np.array_equal, first_leaves, second_leaves, strict=True))


def list_wrappers(env: Env) -> list[Env]:
    """Return the wrappers of `env`, outermost first."""
    return [layer for layer in iter_env_layers(env) if isinstance(layer, gym.Wrapper)]


def _find_changing_attributes(simulator: Simulator, candidates: WrapperState) -> dict[int, list[str]]:
    """Return the candidates that differ between two resets with one seed, with some steps between them."""
    env, snapshots = simulator.env, []
    wrappers = list_wrappers(env)
    with apply_wrapper_state(env, candidates):
        for seed in (0, 1, 0):
            simulator.reset(seed)
            snapshots.append(
                {
                    index: {name: deepcopy(getattr(wrappers[index], name)) for name in values}
                    for index, values in candidates.items()
                }
            )
            for _ in range(0 if env.has_wrapper_attr("action_masks") else PROBE_STEPS):
                time_step = simulator.step(np.asarray(env.action_space.sample()))
                if time_step.terminated or time_step.truncated:
                    break
    return {
        index: [
            name for name, value in values.items() if not is_same_state(value, snapshots[-1][index][name])
        ]
        for index, values in snapshots[0].items()
    }


def _validate_readable_from_worker(wrapper_name: str, index: int, state: WrapperState) -> None:
    """Raise `VisitorError` unless `get_attr` can read `state[index]` from a worker.

    A worker returns the outermost attribute of a name, and dies if it cannot pickle the value.
    """
    try:
        pickle.dumps(state[index])
        is_readable = not any(state[index].keys() & state[other].keys() for other in state if other != index)
    except pickle.PicklingError, AttributeError, TypeError:
        is_readable = False
    if not is_readable:
        raise VisitorError(
            f"the statistics of {wrapper_name} cannot be read from the training workers. "
            "Train in a DummyVecEnv, or normalise with VecNormalize."
        )


def _is_numeric_state(value: Any) -> bool:
    """Return whether `value` holds only numbers, arrays and text, and so can be copied."""
    return all(
        isinstance(leaf, int | float | str | None) or hasattr(leaf, "__array__")
        for leaf in _iter_leaves(value)
    )


def _iter_leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    children: Sequence[Any] | None = None
    if isinstance(value, Mapping):
        children = [*value.values()]
    elif isinstance(value, list | tuple | deque):
        children = value
    elif hasattr(value, "__dict__") and not (
        isinstance(value, gym.Env | gym.Space) or callable(value) or hasattr(value, "__array__")
    ):
        children = [*vars(value).values()]
    if children is None or depth == MAX_STATE_DEPTH:
        yield value
        return
    for child in children:
        yield from _iter_leaves(child, depth + 1)
