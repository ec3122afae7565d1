"""The clustering methods that propose labels, and the numbering of their clusters."""

import numpy as np

from rlvisitor.analysis.annotation.hdbscan import fit_hdbscan
from rlvisitor.analysis.annotation.st_dbscan import fit_st_dbscan
from rlvisitor.analysis.core.arrays import Array

CLUSTERING_METHODS = {"st-dbscan": fit_st_dbscan, "hdbscan": fit_hdbscan}


def renumber_by_size(cluster_ids: Array, max_clusters: int) -> Array:
    """Number the `max_clusters` largest clusters from 1, largest first. Other rows and noise (-1) get 0."""
    sizes = np.bincount(cluster_ids + 1)
    sizes[0] = 0
    largest = np.argsort(-sizes, kind="stable")[: min(max_clusters, np.count_nonzero(sizes))]
    new_ids = np.zeros(len(sizes), np.int32)
    new_ids[largest] = np.arange(1, len(largest) + 1)
    return np.asarray(new_ids[cluster_ids + 1])
