"""ST-DBSCAN (Birant and Kut, 2007): density-based clustering in embedding space and time."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array

RADIUS = 0.02
TIME_WINDOW = 20
MIN_NEIGHBOURS = 8


def fit_st_dbscan(positions: Array, episode_indices: Array) -> Array:
    """Cluster states by DBSCAN, with neighbours within `RADIUS` and `TIME_WINDOW` steps of one episode.

    Args:
        positions: Shape (n, 2), as fractions of the embedding's width and height. Rows are in time order
            within each episode.
        episode_indices: Shape (n,). The episode of each row.

    Returns:
        The cluster id of each row, or -1 for noise. Ids are not necessarily consecutive.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row_count = len(positions)
    x, y = positions.T
    lags = range(1, min(TIME_WINDOW + 1, row_count))
    is_neighbour = {
        lag: ((x[lag:] - x[:-lag]) ** 2 + (y[lag:] - y[:-lag]) ** 2 <= RADIUS**2)
        & (episode_indices[lag:] == episode_indices[:-lag])
        for lag in lags
    }
    neighbour_counts = np.ones(row_count, np.int16)
    for lag in lags:
        neighbour_counts[lag:] += is_neighbour[lag]
        neighbour_counts[:-lag] += is_neighbour[lag]
    is_core = neighbour_counts >= MIN_NEIGHBOURS
    components = np.arange(row_count)
    for lag in lags:
        # Link only pairs in different components. Few remain after the first lag.
        is_core_pair = is_neighbour[lag] & is_core[lag:] & is_core[:-lag]
        rows = np.flatnonzero(is_core_pair & (components[lag:] != components[:-lag]))
        adjacency = coo_array(
            (np.ones(len(rows), np.bool_), (components[rows], components[rows + lag])), (row_count, row_count)
        )
        components = connected_components(adjacency, directed=False)[1][components]
    cluster_ids = np.where(is_core, components, -1)
    for lag in lags:
        for border, core in ((slice(lag, None), slice(-lag)), (slice(-lag), slice(lag, None))):
            is_border_point = is_neighbour[lag] & is_core[core] & (cluster_ids[border] < 0)
            np.copyto(cluster_ids[border], components[core], where=is_border_point)
    return cluster_ids
