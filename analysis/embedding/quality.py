"""Embedding quality (k-nearest-neighbour recall), and search for similar states in feature space."""

from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.landmarks import find_unique_rows

RECALL_NEIGHBOURS = 15
MAX_CANDIDATES = 60_000
MAX_QUERIES = 4000
SMOOTHING_NEIGHBOURS = 4
# Steps within this many of a state in the same episode are trivially similar to it.
EXCLUSION_WINDOW = 10
BATCH_SIZE = 32_768


@dataclass(frozen=True)
class EmbeddingQuality:
    """The k-nearest-neighbour recall of an embedding, overall and locally."""

    recall: float
    """The mean fraction of a state's k nearest neighbours in feature space that the embedding preserves."""
    neighbours: int
    """k. It is 0, and `recall` is NaN, if there are too few unique states."""
    distortion: Array
    """For each row, 1 - recall of the query states nearest to it in the embedding. NaN if not embedded."""


def sample_candidate_rows(features: Array, positions: Array) -> Array:
    """Sample the rows among which neighbours are searched: unique embedded states, in random order."""
    rows = np.flatnonzero(np.isfinite(positions[:, 0]) & np.isfinite(features[:, 0]))
    rows = np.random.default_rng(0).permutation(rows)[:MAX_CANDIDATES]
    return rows[find_unique_rows(features[rows].astype(np.float32))[0]] if len(rows) else rows


def compute_embedding_quality(
    candidate_features: Array, candidate_positions: Array, positions: Array
) -> EmbeddingQuality:
    """Compute the recall of the first `MAX_QUERIES` candidates by exact search.

    Args:
        candidate_features: The features of the rows from `sample_candidate_rows`.
        candidate_positions: The positions of those rows.
        positions: The positions of all rows. Each gets the mean distortion of its nearest queries.
    """
    from scipy.spatial import KDTree
    from sklearn.neighbors import NearestNeighbors

    distortion = np.full(len(positions), np.nan, np.float32)
    # Limit k, or every state of a small set would be a neighbour of every other.
    neighbour_count = min(RECALL_NEIGHBOURS, len(candidate_features) // 4)
    if not neighbour_count:
        return EmbeddingQuality(np.nan, 0, distortion)

    def find_neighbours(points: Array) -> Array:
        indices = NearestNeighbors().fit(points).kneighbors(points[:MAX_QUERIES], neighbour_count + 1, False)
        is_self = indices == np.arange(len(indices))[:, None]
        return np.take_along_axis(indices, np.argsort(is_self, axis=1, kind="stable"), 1)[:, :neighbour_count]

    true_neighbours, embedded_neighbours = (
        find_neighbours(candidate_features.astype(np.float32)),
        find_neighbours(candidate_positions),
    )
    queries = candidate_features[:MAX_QUERIES, None].astype(np.float32)
    kth_distances, distances = (
        np.linalg.norm(candidate_features[rows] - queries, axis=2)
        for rows in (true_neighbours[:, -1:], embedded_neighbours)
    )
    # Compare distances and not indices, so that tied neighbours, as on a grid, all count.
    miss_rates = (distances > kth_distances * (1 + 1e-3)).mean(axis=1)
    is_embedded = np.isfinite(positions[:, 0])
    nearest_queries = KDTree(candidate_positions[:MAX_QUERIES]).query(
        positions[is_embedded], SMOOTHING_NEIGHBOURS, workers=-1
    )[1]
    distortion[is_embedded] = miss_rates[nearest_queries].mean(axis=1)
    return EmbeddingQuality(float(1 - miss_rates.mean()), neighbour_count, distortion)


def find_similar_rows(
    features: Array, episode_starts: Array, row: int, count: int
) -> list[tuple[int, float]]:
    """Return up to `count` (row, distance) pairs nearest to `row` in feature space, nearest first.

    Rows within `EXCLUSION_WINDOW` steps of `row` or of an earlier result in the same episode are skipped.
    `episode_starts` holds the first row of each episode, followed by the row count.
    """
    query, distances = features[row].astype(np.float32), np.empty(len(features), np.float32)
    for start in range(0, len(features), BATCH_SIZE):
        differences = features[start : start + BATCH_SIZE] - query
        distances[start : start + BATCH_SIZE] = np.einsum("nd,nd->n", differences, differences)
    distances[np.isnan(distances)] = np.inf
    matches: list[tuple[int, float]] = []
    while len(matches) < count:
        next_episode = np.searchsorted(episode_starts, row, side="right")
        window_start = max(row - EXCLUSION_WINDOW, episode_starts[next_episode - 1])
        window_end = min(row + EXCLUSION_WINDOW + 1, episode_starts[next_episode])
        distances[window_start:window_end] = np.inf
        row = int(distances.argmin())
        if distances[row] == np.inf:
            break
        matches.append((row, float(np.sqrt(distances[row]))))
    return matches
