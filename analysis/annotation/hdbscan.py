"""HDBSCAN (Campello et al., 2013): dense regions of an embedding, across episodes."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array

MAX_SAMPLE_SIZE = 20_000
MIN_CLUSTER_SIZE = 8
MIN_CLUSTER_FRACTION = 0.005


def fit_hdbscan(positions: Array, episode_indices: Array) -> Array:
    """Cluster a random sample of `positions`, and assign each row to its nearest sampled row's cluster.

    Args:
        positions: Shape (n, 2). Rows that are not finite count as noise.
        episode_indices: Ignored. All clustering methods share this signature.

    Returns:
        The cluster id of each row, or -1 for noise.
    """
    from hdbscan import HDBSCAN
    from scipy.spatial import KDTree

    cluster_ids = np.full(len(positions), -1)
    valid_rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
    if len(valid_rows) > MIN_CLUSTER_SIZE:
        sample_rows = np.random.default_rng(0).permutation(valid_rows)[:MAX_SAMPLE_SIZE]
        sample = positions[sample_rows].astype(np.float64)
        min_size = max(MIN_CLUSTER_SIZE, int(len(sample) * MIN_CLUSTER_FRACTION))
        # Select leaf clusters, because the most stable cluster of a connected embedding is nearly all of it.
        model = HDBSCAN(
            min_size, min_samples=min(min_size, 30), cluster_selection_method="leaf", core_dist_n_jobs=1
        )
        cluster_ids[valid_rows] = model.fit_predict(sample)[KDTree(sample).query(positions[valid_rows])[1]]
    return cluster_ids
