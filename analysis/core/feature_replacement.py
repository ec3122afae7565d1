"""The replacement of one feature of an observation, indexed over the parts that are not images."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ObservationPart


def locate_feature(parts: Sequence[ObservationPart], feature_index: int) -> tuple[ObservationPart, int]:
    """Return the part that holds the feature `feature_index`, and the feature's index within that part.

    Raises:
        VisitorError: If `parts` have fewer features.
    """
    offset = 0
    for part in parts:
        feature_count = 0 if part.kind == "image" else len(part.feature_names)
        if feature_index < offset + feature_count:
            return part, feature_index - offset
        offset += feature_count
    raise VisitorError(f"`feature_index` must be below the feature count {offset}, got {feature_index}.")


def read_feature(part: ObservationPart, observations: Array, index: int) -> Array:
    """Return the feature `index` of a batch of stacked `observations`, with shape (rows, stacked frames)."""
    return _to_feature_layout(part, observations)[..., index]


def replace_feature(part: ObservationPart, observations: Array, index: int, values: Array | float) -> Array:
    """Return a copy of `observations` in which `read_feature` gives `values`, which are broadcast."""
    features = _to_feature_layout(part, observations).copy()
    features[..., index] = values
    if part.factors:
        states = np.ravel_multi_index(tuple(features[:, 0].T), part.factors)
        return np.asarray(states, observations.dtype).reshape(observations.shape)
    frames = features.reshape(len(features), part.stack, -1, (part.unstacked_shape or (1,))[-1])
    return frames.swapaxes(1, 2).reshape(observations.shape)


def _to_feature_layout(part: ObservationPart, observations: Array) -> Array:
    """Reshape to (rows, stacked frames, features). Frames are stacked on the last axis of `observations`."""
    if part.factors:
        return part.to_features(observations)[:, None]
    frames = observations.reshape(len(observations), -1, part.stack, (part.unstacked_shape or (1,))[-1])
    return frames.swapaxes(1, 2).reshape(len(observations), part.stack, -1)
