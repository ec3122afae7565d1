"""Array type aliases and common array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]

Observation = dict[str, Array]
"""An observation's arrays by key. A non-dict observation has the single key `DEFAULT_OBSERVATION_KEY`."""

DEFAULT_OBSERVATION_KEY = ""


def add_batch_axis(observation: Observation) -> Observation:
    return {key: part[None] for key, part in observation.items()}


def get_evenly_spaced_indices(length: int, max_count: int) -> Array:
    """Return up to `max_count` distinct indices, evenly spaced from 0 to `length - 1`."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int)
