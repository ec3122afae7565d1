"""The ranking of unplayed start states by how likely they are to fail."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

TREE_COUNT = 40


def rank_start_states(candidates: Array, played: Array, is_failure: Mask) -> Array:
    """Return the row indices of `candidates`, the most promising first.

    Without a failure among the start states `played`, those with the most extreme feature come first.
    Otherwise extra trees predict the probability of failure.
    """
    candidates, played = (np.nan_to_num(states.astype(np.float32)) for states in (candidates, played))
    scores = _compute_extremeness(candidates)
    if is_failure.any() and not is_failure.all():
        from sklearn.ensemble import ExtraTreesClassifier

        model = ExtraTreesClassifier(TREE_COUNT, max_features=None, random_state=0).fit(played, is_failure)
        # The extremeness only breaks ties.
        scores = model.predict_proba(candidates)[:, 1] + scores / (2 * TREE_COUNT)
    return np.argsort(-scores, kind="stable")


def _compute_extremeness(states: Array) -> Array:
    """Return 1 minus the smallest tail probability of any feature, for each row."""
    tail_counts = [
        np.minimum(np.searchsorted(ordered, values, "right"), len(values) - np.searchsorted(ordered, values))
        for values, ordered in zip(states.T, np.sort(states.T), strict=True)
    ]
    return np.asarray(1 - np.min(tail_counts, axis=0) / len(states))
