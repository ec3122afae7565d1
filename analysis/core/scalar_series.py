"""A scalar by training step."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask


class ScalarSeries(NamedTuple):
    """The values of one scalar in one run, in the order that they were logged.

    Steps may repeat, and they go back where a run was resumed from an earlier checkpoint. Values may be NaN
    or infinite.
    """

    steps: Array
    """int64 training steps."""
    values: Array
    """float64, of the same length."""


def find_current_points(steps: Array) -> Mask:
    """Return a mask of the points that are not at or beyond the first step of a later resume."""
    limit = np.iinfo(np.int64).max
    resume_steps = np.append(np.where(np.diff(steps) < 0, steps[1:], limit), limit)[: len(steps)]
    return np.asarray(steps < np.minimum.accumulate(resume_steps[::-1])[::-1])
