"""The candidate objectives of the terrain domain, for algorithmic teaching."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs.terrain import (
    COLUMNS,
    ROW_OFFSETS,
    ROWS,
    START_ROW,
    TERRAIN_TYPES,
    compute_q_values,
    generate_grid,
    select_greedy_actions,
)
from rlvisitor.analysis.summaries.algorithmic_teaching import CandidatePool

GRID_COUNT = 200
CANDIDATE_COUNT = 100
STRATEGY_NAMES = ("upper route", "middle route", "lower route")
# The boundaries between the strategies, as a route's mean offset from `START_ROW`.
STRATEGY_BOUNDARIES = (-0.55, 0.55)


def build_terrain_pool(true_weights: Sequence[float]) -> CandidatePool:
    """Plan the optimal route of every candidate objective on every grid.

    Start state s is the grid of seed s. The candidates are evenly spaced on the unit sphere, and the one
    nearest to `true_weights` is replaced by those weights, normalised.
    """
    true_direction = np.divide(true_weights, np.linalg.norm(true_weights))
    weights = _build_fibonacci_sphere(CANDIDATE_COUNT)
    weights = weights[np.argsort(-weights @ true_direction)]
    weights[0] = true_direction
    grids = np.array([generate_grid(seed) for seed in range(GRID_COUNT)])
    policies = select_greedy_actions(compute_q_values(grids, weights))
    routes = np.full((GRID_COUNT, CANDIDATE_COUNT, COLUMNS), START_ROW)
    for column in range(COLUMNS - 1):
        actions = np.take_along_axis(policies[:, :, column], routes[..., [column]], axis=2)[..., 0]
        routes[..., column + 1] = np.clip(routes[..., column] + ROW_OFFSETS[actions], 0, ROWS - 1)
    visited_cells = grids[np.arange(GRID_COUNT)[:, None, None], routes, np.arange(COLUMNS)]
    feature_sums = (visited_cells[..., None] == np.arange(1, len(TERRAIN_TYPES) + 1)).sum(axis=2)
    strategies = np.digitize(routes.mean(axis=2) - START_ROW, STRATEGY_BOUNDARIES)
    return CandidatePool(weights, feature_sums, routes[..., None], strategies)


def _build_fibonacci_sphere(point_count: int) -> Array:
    heights = np.linspace(-1, 1, 2 * point_count + 1)[1::2]
    angles, radii = np.pi * (3 - np.sqrt(5)) * np.arange(point_count), np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
