"""Spatial queries on the positions of an embedding."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

# The default viewport spans these quantiles, plus the states within OUTLIER_TOLERANCE times that range.
VIEWPORT_QUANTILES = (0.005, 0.995)
OUTLIER_TOLERANCE = 0.2
MARGIN = 0.04


class Box(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float


class EmbeddingIndex:
    """The position of each step in an embedding, with range and nearest-point queries."""

    def __init__(self, positions: Array) -> None:
        self.positions = np.asfortranarray(positions)
        """Shape (n, 2). NaN for a step that is not embedded."""
        self.x, self.y = self.positions.T

    def get_shuffled_points(self, mask: Mask) -> tuple[Array, Array, Array]:
        """Return the rows in `mask` with their x and y, in a fixed random drawing order.

        In table order, later agents would systematically cover earlier ones.
        """
        order, x, y = self._shuffled_points
        indices = np.flatnonzero(mask.take(order))
        return order.take(indices), x.take(indices), y.take(indices)

    @cached_property
    def _shuffled_points(self) -> tuple[Array, Array, Array]:
        order = np.random.default_rng(0).permutation(len(self.x))
        return order, self.x[order], self.y[order]

    @cached_property
    def default_box(self) -> Box:
        """The default viewport. It excludes outliers, which would compress the other states into a corner."""
        return Box(*_compute_axis_range(self.x), *_compute_axis_range(self.y))

    def normalise_positions(self) -> Array:
        """Return the positions as fractions of the width and height of `default_box`, the unit of radii."""
        left, right, bottom, top = self.default_box
        return np.asarray((self.positions - [left, bottom]) / [right - left, top - bottom], np.float32)

    def get_box_mask(self, box: Box) -> Mask:
        mask: Mask = (
            (self.x >= box.left) & (self.x <= box.right) & (self.y >= box.bottom) & (self.y <= box.top)
        )
        return mask

    def find_nearest_row(
        self, x: float, y: float, radii: tuple[float, float], *masks: Mask | None
    ) -> int | None:
        """Return the row nearest to (`x`, `y`) within the ellipse of `radii`, or None.

        `masks` are tried in order, and the first that has a row in the ellipse is used.
        """
        rows = np.flatnonzero(self.get_box_mask(Box(x - radii[0], x + radii[0], y - radii[1], y + radii[1])))
        distances = np.hypot((self.x[rows] - x) / radii[0], (self.y[rows] - y) / radii[1])
        for mask in masks:
            if mask is not None and (is_candidate := mask[rows] & (distances <= 1)).any():
                return int(rows[is_candidate][distances[is_candidate].argmin()])
        return None


def _compute_axis_range(values: Array) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    if not len(values):
        return -1.0, 1.0
    low, high = np.quantile(values[:: 1 + len(values) // 50_000], VIEWPORT_QUANTILES)
    inliers = (
        values
        if low == high
        else values[np.abs(values - (low + high) / 2) <= (high - low) * (0.5 + OUTLIER_TOLERANCE)]
    )
    low, high = (float(inliers.min()), float(inliers.max())) if len(inliers) else (low, high)
    margin = (high - low) * MARGIN or max(1.0, abs(low) * MARGIN)
    return low - margin, high + margin
