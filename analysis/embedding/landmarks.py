"""Landmark embedding: a method is fitted on a subset of the states, and the others are interpolated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.action_angle_umap import DirectionTargets
from rlvisitor.analysis.embedding.methods import MIN_STATES, NONLINEAR_METHODS
from rlvisitor.analysis.embedding.pca import get_leading_components
from rlvisitor.analysis.embedding.settings import EmbeddingSettings

INTERPOLATION_NEIGHBOURS = 4
# The KD-tree search may return a neighbour up to 1 + epsilon times as far as the true one. It rarely does.
SEARCH_EPSILON = 3.0
# Landmarks further apart than this fraction of the embedding's extent count as being in different clusters.
MAX_NEIGHBOUR_SEPARATION = 0.02
# The features have a total variance of about 1, so a smaller distance is rounding error.
DUPLICATE_TOLERANCE = 1e-5
# The angular loss applies only to steps between two landmarks, so action-angle UMAP samples its landmarks
# in runs of this many consecutive states.
DIRECTED_RUN_LENGTH = 8


@dataclass(frozen=True)
class LandmarkEmbedding:
    """Landmark states with their fitted positions, from which any other state is interpolated."""

    landmarks: Array
    """The landmarks' features. If empty, the embedding is linear: the two leading components."""
    positions: Array

    @classmethod
    def fit(
        cls, features: Array, settings: EmbeddingSettings, directions: Array | None = None
    ) -> tuple[LandmarkEmbedding, Array]:
        """Fit the method of `settings` on a sample of the unique rows of `features`.

        Args:
            features: Shape (n, component_count).
            settings: The method and its hyperparameters.
            directions: For action-angle UMAP, the target direction from each row to the next, shape (n, 2).

        Returns:
            The fitted embedding, and the position of every row. Identical rows get the same position.
        """
        method = NONLINEAR_METHODS.get(settings.method)
        if method is None or len((unique := find_unique_rows(features))[0]) < MIN_STATES:
            return cls(features[:0], np.empty((0, 2), np.float32)), get_leading_components(features)
        unique_rows, inverse = unique
        run_length = 1 if directions is None else DIRECTED_RUN_LENGTH
        run_order = np.random.default_rng(settings.seed).permutation(-(-len(unique_rows) // run_length))
        is_landmark = np.isin(
            np.arange(len(unique_rows)) // run_length, run_order[: method.max_landmarks // run_length]
        )
        targets = None
        if directions is not None:
            landmark_indices = np.where(is_landmark, is_landmark.cumsum() - 1, -1)[inverse]
            targets = _build_direction_targets(landmark_indices, directions)
        landmarks = features[unique_rows[is_landmark]]
        embedding = cls(landmarks, method.fit(landmarks, settings, targets).astype(np.float32))
        positions = np.empty((len(unique_rows), 2), np.float32)
        positions[is_landmark] = embedding.positions
        if not is_landmark.all():
            positions[~is_landmark] = embedding.transform(features[unique_rows[~is_landmark]])
        return embedding, positions[inverse]

    def transform(self, features: Array) -> Array:
        """Return the mean position of each row's nearest landmarks, weighted by inverse squared distance."""
        if not len(self.landmarks):
            return get_leading_components(features)
        distances, neighbour_indices = self._tree.query(
            features, INTERPOLATION_NEIGHBOURS, eps=SEARCH_EPSILON, workers=-1
        )
        neighbour_positions = self.positions[neighbour_indices]
        # Ignore landmarks in another cluster than the nearest: the mean would lie in the gap between them.
        max_separation = MAX_NEIGHBOUR_SEPARATION * np.ptp(self.positions, axis=0).max()
        separations = np.linalg.norm(neighbour_positions - neighbour_positions[:, :1], axis=2)
        weights = (separations <= max_separation) / (distances + 1e-12) ** 2
        weights[distances[:, 0] < DUPLICATE_TOLERANCE, 1:] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        positions: Array = np.einsum("nk,nkd->nd", weights.astype(np.float32), neighbour_positions)
        return positions

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.landmarks, leafsize=32)


def _build_direction_targets(landmark_indices: Array, directions: Array) -> DirectionTargets:
    starts, ends = landmark_indices[:-1], landmark_indices[1:]
    has_target = (starts >= 0) & (ends >= 0) & (starts != ends) & directions[:-1].any(axis=1)
    return DirectionTargets(starts[has_target], ends[has_target], directions[:-1][has_target])


def find_unique_rows(features: Array) -> tuple[Array, Array]:
    """Find the unique rows of `features`, up to rounding error.

    Identical states can differ in the last bits after a matrix product, so rows are sorted along a random
    direction, and adjacent rows are compared with a tolerance.

    Returns:
        The ascending indices of the first occurrences, and for each row the index of its own among them.
    """
    direction = np.random.default_rng(0).standard_normal(features.shape[1])
    order = np.argsort(np.einsum("nd,d->n", features, direction), kind="stable")
    is_group_start = np.zeros(len(order), np.bool_)
    is_group_start[0] = True
    for start in range(0, len(order), 65_536):
        rows = features[order[start : start + 65_537]]
        is_group_start[start + 1 : start + len(rows)] = (
            np.abs(np.diff(rows, axis=0)).max(axis=1) > DUPLICATE_TOLERANCE / 10
        )
    first_occurrences = np.empty_like(order)
    group_minima = np.minimum.reduceat(order, np.flatnonzero(is_group_start))
    first_occurrences[order] = group_minima[np.cumsum(is_group_start) - 1]
    unique_rows, inverse = np.unique(first_occurrences, return_inverse=True)
    return unique_rows, inverse
