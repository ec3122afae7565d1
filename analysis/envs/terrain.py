"""The terrain domain: a rover crosses a grid from left to right, rewarded by the terrain of each cell."""

from collections.abc import Sequence

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array

ROWS, COLUMNS = 5, 8
START_ROW = ROWS // 2
TERRAIN_TYPES = ("grass", "mud", "water")
# A cell holds 0 for bare ground, which has no reward, or 1 + an index into `TERRAIN_TYPES`.
COLOURS = np.array([[232, 228, 218], [122, 186, 104], [150, 106, 66], [84, 150, 220]], np.uint8)
TERRAIN_PROBABILITIES = (0.4, 0.2, 0.2, 0.2)
# The change of row for each action: straight, up and down.
ROW_OFFSETS = np.array([0, -1, 1])
Q_VALUE_TOLERANCE = 1e-9
CELL_PIXELS = 32
ROVER_COLOUR = (27, 34, 48)


def generate_grid(seed: int) -> Array:
    """Sample a grid of shape (ROWS, COLUMNS) whose first column is bare ground."""
    rng = np.random.default_rng(seed)
    grid = rng.choice(len(TERRAIN_PROBABILITIES), (ROWS, COLUMNS), p=TERRAIN_PROBABILITIES)
    grid[:, 0] = 0
    return grid


def compute_q_values(grids: Array, weights: Array) -> Array:
    """Compute the optimal Q-values by backward induction. A move past an edge keeps the rover in its row.

    Args:
        grids: Shape (grids, ROWS, COLUMNS).
        weights: The reward for each terrain type, of shape (objectives, terrain types).

    Returns:
        Shape (grids, objectives, COLUMNS, ROWS, actions).
    """
    rewards = np.insert(weights, 0, 0, axis=1)[:, grids].swapaxes(0, 1)
    next_rows = np.clip(np.arange(ROWS)[:, None] + ROW_OFFSETS, 0, ROWS - 1)
    q_values = np.zeros((*rewards.shape[:2], COLUMNS, ROWS, len(ROW_OFFSETS)))
    for column in reversed(range(COLUMNS - 1)):
        returns = rewards[..., column + 1] + q_values[:, :, column + 1].max(axis=-1)
        q_values[:, :, column] = returns[:, :, next_rows]
    return q_values


def select_greedy_actions(q_values: Array) -> Array:
    """Return the best action. Ties, up to rounding error, go to the lowest index, which is straight on."""
    is_best = q_values >= q_values.max(axis=-1, keepdims=True) - Q_VALUE_TOLERANCE
    return np.asarray(is_best.argmax(axis=-1))


def render_grid(grid: Array, rows: Sequence[int]) -> Array:
    """Render `grid` as an RGB image. `rows` is the rover's row in each column that it has visited."""
    image = COLOURS[grid].repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
    image[::CELL_PIXELS], image[:, ::CELL_PIXELS] = 255, 255
    route = np.column_stack([np.arange(len(rows)), rows]).astype(np.int32) * CELL_PIXELS + CELL_PIXELS // 2
    cv2.polylines(image, [route], False, ROVER_COLOUR, 2, cv2.LINE_AA)
    cv2.circle(image, route[-1].tolist(), CELL_PIXELS // 4, ROVER_COLOUR, -1, cv2.LINE_AA)
    return image
