"""Inference of observation and action spaces from recorded arrays."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.columns import OBSERVATION_PREFIX
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

MAX_DISCRETE_ACTIONS = 1000
MIN_IMAGE_SIDE = 16
NO_ACTIONS = ActionSpec(kind="none", names=())


def convert_observations(key: str, rows: Array, is_image: bool = False) -> tuple[ObservationPart, Array]:
    """Describe the observations `rows`, and convert them to flat vectors or channels-first images.

    Three channels are a colour image. Any other count, such as four, is a stack of greyscale frames.

    Args:
        key: The observation part's key.
        rows: One observation per row.
        is_image: If False, `rows` are images only if two of their sides are at least `MIN_IMAGE_SIDE`.
    """
    if rows.dtype.kind not in "biuf":
        subject = f"the observations {key}".rstrip()
        raise VisitorError(f"{subject} must be numeric, got the dtype {rows.dtype}.")
    shape = rows.shape[1:]
    if not (is_image or (2 <= len(shape) <= 4 and sorted(shape)[-2] >= MIN_IMAGE_SIDE)):
        rows = rows.reshape(len(rows), math.prod(shape))
        return ObservationPart(key=key, kind="vector", shape=rows.shape[1:]), rows
    # Convert to the shape (rows, frames, channels, height, width).
    frames = rows.reshape(len(rows), *[1] * (4 - len(shape)), *shape)
    if frames.shape[2] > min(frames.shape[3:]):
        frames = np.moveaxis(frames, -1, 2)
    frame_count, channel_count = frames.shape[1:3]
    stack = frame_count if frame_count > 1 or channel_count == 3 else channel_count
    images = frames.reshape(len(rows), frame_count * channel_count, *frames.shape[3:])
    return ObservationPart(key=key, kind="image", shape=images.shape[1:], stack=stack), images


def convert_stream(key: str, rows: RowStream) -> tuple[ObservationPart, RowStream]:
    """Apply `convert_observations` to each block of `rows`."""
    part = convert_observations(key, np.empty((0, *rows.shape[1:]), rows.dtype))[0]
    return part, rows.map_blocks(lambda block: convert_observations(key, block)[1], part.shape)


def infer_action_spec(
    actions: Array, names: Sequence[str] = (), min_action_count: int = 0
) -> tuple[ActionSpec, Array]:
    """Infer the action space, and return it with `actions` converted to its shape.

    One column of integers that spans at most `MAX_DISCRETE_ACTIONS` is discrete. Anything else is
    continuous, and bounded by its observed extremes.

    Args:
        actions: One action per row.
        names: Names for the continuous dimensions, used if there is one per dimension.
        min_action_count: The minimum size of a discrete space, since some actions may never be taken.
    """
    if actions.dtype.kind not in "biuf":
        raise VisitorError(f"the actions must be numeric, got the dtype {actions.dtype}.")
    rows = actions.reshape(len(actions), -1)
    low, high = rows.min(axis=0), rows.max(axis=0)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise VisitorError(
            f"the action in row {np.isfinite(rows).all(axis=1).argmin():,} is NaN or infinite."
        )
    if rows.shape[1] == 1 and float(high[0]) - min(0, float(low[0])) < MAX_DISCRETE_ACTIONS:
        integer_actions = rows[:, 0].astype(np.int64)
        if rows.dtype.kind != "f" or (integer_actions == rows[:, 0]).all():
            start = min(0, int(low[0]))
            end = max(int(high[0]) + 1, start + min_action_count)
            names = tuple(f"action {action}" for action in range(start, end))
            return ActionSpec(kind="discrete", names=names, start=start), integer_actions
    if len(names) != rows.shape[1]:
        names = [f"action {dimension}" for dimension in range(rows.shape[1])]
    return ActionSpec(kind="continuous", names=tuple(names), low=low.tolist(), high=high.tolist()), rows


def filter_per_action_signals(vectors: Mapping[str, Array], spec: ActionSpec) -> dict[str, Array]:
    """Return the `vectors` that have one column per discrete action of `spec`."""
    return {
        name: rows
        for name, rows in vectors.items()
        if spec.kind == "discrete" and rows.shape[1] == len(spec.names)
    }


def find_coordinate_columns(parts: Sequence[ObservationPart]) -> tuple[str, str] | None:
    """Return the two column keys of an observation that is a 2-D vector, and so its own embedding."""
    if len(parts) == 1 and parts[0].kind == "vector" and parts[0].shape == (2,):
        x, y = (OBSERVATION_PREFIX + name for name in parts[0].feature_names)
        return x, y
    return None


def compute_episode_lengths(ends: Mask) -> Array:
    """Return the episode lengths for a mask of last rows. Rows after the last end form one more episode."""
    return np.diff(np.flatnonzero(np.append(ends[:-1], True)), prepend=-1)
