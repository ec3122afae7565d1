"""Serialisable descriptions of Gymnasium spaces, and conversions of their values."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.envs import names

Env = gym.Env[Any, Any]
Space = spaces.Space[Any]
KeyPath = tuple[str | int, ...]

MIN_FLOAT_IMAGE_SIZE = 32


def iter_leaf_spaces(space: Space, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space]]:
    """Yield each leaf of nested `Dict` and `Tuple` spaces, with its key path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from iter_leaf_spaces(subspace, (*key_path, key))
    else:
        yield key_path, space


def is_image(space: Space) -> bool:
    if not (isinstance(space, spaces.Box) and len(space.shape) >= 2):
        return False
    is_uint8 = space.dtype == np.uint8 and (space.high == 255).all() and len(space.shape) >= 3
    return len(space.shape) <= 4 and (bool(is_uint8) or sorted(space.shape)[-2] >= MIN_FLOAT_IMAGE_SIZE)


def to_channels_first(image: Any) -> Any:
    """Convert `image` to (channels, height, width). As in SB3, the shortest axis is the channel axis."""
    if image.ndim == 2:
        return image[None]
    if image.ndim == 4:
        return np.concatenate([to_channels_first(frame) for frame in image])
    if image.shape[0] <= min(image.shape[1:]):
        return image
    if image.dtype != np.uint8 or image.shape[2] != 3:
        return image.transpose(2, 0, 1)
    # Ten times faster than copying the transposed array.
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    cv2.split(image, list(planes))
    return planes


def to_original_layout(batch: Any, shape: tuple[int, ...]) -> Any:
    """Invert `to_channels_first` for a `batch` of arrays or tensors whose original shape is `shape`."""
    if len(shape) >= 3 and tuple(batch.shape[-2:]) == shape[-3:-1] != shape[-2:]:
        batch = batch.reshape(-1, shape[-1], *shape[-3:-1]).swapaxes(1, 2).swapaxes(2, 3)
    return batch.reshape(-1, *shape)


def cast_actions(actions: Any, space: Space) -> Array:
    """Cast `actions` to the dtype of `space`. As in SB3, an integer `Box` keeps fractional actions."""
    original_actions = np.asarray(actions)
    converted_actions = original_actions.astype(space.dtype)
    is_float_to_integer = original_actions.dtype.kind == "f" != converted_actions.dtype.kind and isinstance(
        space, spaces.Box
    )
    return (
        original_actions.copy()
        if is_float_to_integer and (converted_actions != original_actions).any()
        else converted_actions
    )


def describe_observations(
    space: Space, env: Env | None = None, frame_stack: int = 1
) -> tuple[ObservationPart, ...]:
    """Describe each leaf of `space` after frame stacking. `env` provides feature names and its own stack."""
    return tuple(
        _describe_part(".".join(map(str, key_path)), leaf, env, frame_stack)
        for key_path, leaf in iter_leaf_spaces(space)
    )


def _describe_part(key: str, space: Space, env: Env | None, frame_stack: int) -> ObservationPart:
    if isinstance(space, spaces.Discrete):
        factors = names.get_state_factors(_get_spec_name(env), env.unwrapped) if env is not None else {}
        factors = factors if np.prod([*factors.values()]) == space.n else {}
        return ObservationPart(
            key=key,
            kind="discrete",
            shape=(),
            categories=(int(space.n),),
            factors=(*factors.values(),),
            names=(*factors,),
        )
    if isinstance(space, spaces.MultiDiscrete):
        return ObservationPart(
            key=key, kind="discrete", shape=space.shape, categories=space.nvec.ravel().tolist()
        )
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise VisitorError(
            f"observations of a {type(space).__name__} space cannot be recorded. Add a wrapper that "
            "converts them to arrays (--wrapper), such as FlatObsWrapper or ImgObsWrapper on MiniGrid."
        )
    if is_image(space):
        channels, height, width = to_channels_first(np.empty(space.shape, np.uint8)).shape
        stack = frame_stack * _get_env_stack_size(env, channels)
        return ObservationPart(
            key=key, kind="image", shape=(channels * frame_stack, height, width), stack=stack
        )
    shape = (*space.shape[:-1], space.shape[-1] * frame_stack) if space.shape else ()
    feature_names = _read_declared_names(env, "observation_names", key)
    if key == DEFAULT_OBSERVATION_KEY:
        feature_names = feature_names or names.OBSERVATION_NAMES.get(_get_spec_name(env), ())
    return ObservationPart(
        key=key,
        kind="vector",
        shape=shape,
        stack=frame_stack,
        names=feature_names if (len(feature_names),) == space.shape else (),
    )


def _read_declared_names(
    env: Env | None, attribute: str, key: str = DEFAULT_OBSERVATION_KEY
) -> tuple[str, ...]:
    """Return the names in the outermost `attribute` of `env`: a sequence, or a dict of them by part `key`."""
    if env is None or not env.has_wrapper_attr(attribute):
        return ()
    declared_names = env.get_wrapper_attr(attribute)
    if isinstance(declared_names, Mapping):
        declared_names = {str(part_key): value for part_key, value in declared_names.items()}.get(key)
    elif key != DEFAULT_OBSERVATION_KEY:
        return ()
    is_sequence = isinstance(declared_names, Collection) and not isinstance(declared_names, str)
    return tuple(map(str, declared_names)) if is_sequence else ()


def _get_env_stack_size(env: Env | None, channels: int) -> int:
    """Return how many frames a wrapper of `env` stacks, to distinguish them from colour channels."""
    if (
        env is not None
        and env.has_wrapper_attr("stack_size")
        and channels % env.get_wrapper_attr("stack_size") == 0
    ):
        return int(env.get_wrapper_attr("stack_size"))
    return 1


def describe_actions(space: Space, env: Env | None) -> ActionSpec:
    """Describe the action `space`. `env` provides the action names."""
    declared_names = _read_declared_names(env, "action_names")
    if isinstance(space, spaces.Discrete):
        action_names = declared_names or names.DISCRETE_ACTION_NAMES.get(_get_spec_name(env), ())
        if env is not None and env.has_wrapper_attr("get_action_meanings"):
            action_names = tuple(env.get_wrapper_attr("get_action_meanings")())
        start = int(space.start)
        return ActionSpec(
            kind="discrete", names=_complete_action_names(action_names, int(space.n), start), start=start
        )
    size = int(np.prod(space.shape or ()))
    if isinstance(space, spaces.MultiDiscrete):
        return ActionSpec(
            kind="multi-discrete",
            names=_complete_action_names(declared_names, size),
            categories=space.nvec.ravel().tolist(),
        )
    if isinstance(space, spaces.MultiBinary):
        return ActionSpec(kind="multi-binary", names=_complete_action_names(declared_names, size))
    if isinstance(space, spaces.Box):
        return ActionSpec(
            kind="continuous",
            names=_complete_action_names(
                declared_names or names.CONTINUOUS_ACTION_NAMES.get(_get_spec_name(env), ()), size
            ),
            low=space.low.ravel().tolist(),
            high=space.high.ravel().tolist(),
        )
    raise VisitorError(f"actions of a {type(space).__name__} space cannot be recorded.")


def _complete_action_names(action_names: tuple[str, ...], count: int, start: int = 0) -> tuple[str, ...]:
    return (
        action_names
        if len(action_names) == count
        else tuple(f"action {start + index}" for index in range(count))
    )


def _get_spec_name(env: Env | None) -> str:
    spec = env.unwrapped.spec if env is not None else None
    return spec.name if spec else ""
