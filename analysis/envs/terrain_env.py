"""The terrain domain as a Gymnasium environment, with its optimal policy."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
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
    render_grid,
    select_greedy_actions,
)


class Terrain(gym.Env[Array, Any]):
    """A rover on a random grid. The observation is its row and column, then the terrain of each cell.

    The class name is stored as the environment id of recorded demonstrations.

    Args:
        weights: The reward for entering a cell of each of `TERRAIN_TYPES`.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, weights: Sequence[float]) -> None:
        self.observation_space = gym.spaces.Box(0, COLUMNS, (2 + ROWS * COLUMNS,), np.float32)
        self.action_space = gym.spaces.Discrete(len(ROW_OFFSETS))
        self._weights = np.array(weights, np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._grid = generate_grid(int(self.np_random.integers(2**31)) if seed is None else seed)
        self._rows = [START_ROW]
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._rows.append(int(np.clip(self._rows[-1] + ROW_OFFSETS[action], 0, ROWS - 1)))
        features = self._grid[self._rows[-1], len(self._rows) - 1] == np.arange(1, len(TERRAIN_TYPES) + 1)
        info = {f"reward_{name}": float(value) for name, value in zip(TERRAIN_TYPES, features, strict=True)}
        terminated = len(self._rows) == COLUMNS
        return self._get_observation(), float(features @ self._weights), terminated, False, info

    def render(self) -> Any:
        return render_grid(self._grid, self._rows)

    def get_action_meanings(self) -> list[str]:
        return ["STRAIGHT", "UP", "DOWN"]

    def predict_optimal_action(self, observation: Array) -> tuple[int, dict[str, Array]]:
        """Return the optimal action and the Q-values, as a policy that `Workspace.record` accepts."""
        row, column, *cells = observation.astype(np.intp)
        grids = np.reshape(cells, (1, ROWS, COLUMNS))
        q_values = compute_q_values(grids, self._weights[None])[0, 0, column, row]
        return int(select_greedy_actions(q_values)), {"q_values": q_values}

    def _get_observation(self) -> Array:
        return np.array([self._rows[-1], len(self._rows) - 1, *self._grid.ravel()], np.float32)
