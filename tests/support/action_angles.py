"""The angular error of an action-angle embedding."""

import numpy as np

from rlvisitor.analysis.embedding.action_angle_umap import MIN_STEP_LENGTH


def compute_angular_error(positions, directions):
    """Return the mean of 1 − cos(angle) between each step and its direction: 0 is aligned, 1 is chance."""
    displacements = np.diff(positions, axis=0)
    lengths = np.linalg.norm(displacements, axis=1)
    is_valid = directions[:-1].any(axis=1) & (lengths > MIN_STEP_LENGTH)
    return 1 - np.mean((displacements * directions[:-1]).sum(axis=1)[is_valid] / lengths[is_valid])
