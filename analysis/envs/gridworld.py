"""A 5×5 gridworld, small enough for a human trainer to teach an optimal policy in a minute."""

from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array

GRID_SIZE = 5
GOAL_CELL = 24
STEP_LIMIT = 30
# The (row, column) offset of each action.
MOVES = {"UP": (-1, 0), "RIGHT": (0, 1), "DOWN": (1, 0), "LEFT": (0, -1)}

CELL_PIXELS = 96
CELL_COLOUR = (246, 247, 250)
BORDER_COLOUR = (214, 219, 228)
GOAL_COLOUR = (22, 153, 90)
AGENT_COLOUR = (59, 91, 219)
POLICY_ARROW_COLOUR = (154, 166, 189)


def get_next_cell(cell: int, action: int) -> int:
    """Return the cell that `action` leads to. Cells are numbered in row-major order."""
    row, column = np.clip(np.add(divmod(cell, GRID_SIZE), [*MOVES.values()][action]), 0, GRID_SIZE - 1)
    return int(row * GRID_SIZE + column)


def is_optimal_move(cell: int, action: int) -> bool:
    """Return whether `action` reduces the distance from `cell` to the goal."""
    return get_next_cell(cell, action) > cell


class Gridworld(gym.Env[Any, Any]):
    """A gridworld with a random initial cell, a goal in the bottom right corner and a reward of −1 a step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    nrow = ncol = GRID_SIZE

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Discrete(GRID_SIZE * GRID_SIZE)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = int(self.np_random.integers(GOAL_CELL))
        self._last_move: tuple[int, int] | None = None
        return self._cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._last_move = self._cell, int(action)
        self._cell = get_next_cell(self._cell, int(action))
        return self._cell, -1.0, self._cell == GOAL_CELL, False, {}

    def get_action_meanings(self) -> list[str]:
        return [*MOVES]

    def render(self) -> Any:
        """Render the grid, the agent and its last move, which is what a trainer gives feedback on."""
        image = np.full((GRID_SIZE * CELL_PIXELS, GRID_SIZE * CELL_PIXELS, 3), BORDER_COLOUR, np.uint8)
        for cell in range(GRID_SIZE * GRID_SIZE):
            corners = (_get_pixel(cell, (sign, sign), CELL_PIXELS / 2 - 2) for sign in (-1, 1))
            cv2.rectangle(image, *corners, GOAL_COLOUR if cell == GOAL_CELL else CELL_COLOUR, cv2.FILLED)  # type: ignore[call-overload]
        cv2.circle(image, _get_pixel(self._cell), CELL_PIXELS // 4, AGENT_COLOUR, cv2.FILLED, cv2.LINE_AA)
        if self._last_move:
            cell, action = self._last_move
            direction = [*MOVES.values()][action]
            start, end = (0.28, 0.48) if cell == self._cell else (0.3, 0.72)
            tail, tip = (_get_pixel(cell, direction, offset * CELL_PIXELS) for offset in (start, end))
            cv2.arrowedLine(image, tail, tip, AGENT_COLOUR, 6, cv2.LINE_AA, tipLength=0.14 / (end - start))
        return image


def draw_policy_arrows(image: Array, preferences: Array, agent_cell: int) -> Array:
    """Return a copy of `image` with an arrow for the greedy action of each cell.

    Args:
        image: A frame from `Gridworld.render`.
        preferences: Action preferences of shape (cells, actions). Cells with a tied maximum get no arrow.
        agent_cell: The cell that the agent occupies, which gets no arrow.
    """
    image = image.copy()
    for cell, row in enumerate(preferences[:GOAL_CELL]):
        if cell != agent_cell and np.count_nonzero(row == row.max()) == 1:
            direction = [*MOVES.values()][row.argmax()]
            tail, tip = (_get_pixel(cell, direction, sign * CELL_PIXELS / 7) for sign in (-1, 1))
            cv2.arrowedLine(image, tail, tip, POLICY_ARROW_COLOUR, 2, cv2.LINE_AA, tipLength=0.35)
    return image


def _get_pixel(cell: int, direction: tuple[int, int] = (0, 0), distance: float = 0) -> tuple[int, int]:
    """Return the (x, y) pixel that lies `distance` pixels from the centre of `cell` in `direction`."""
    centre = np.add(divmod(cell, GRID_SIZE), 0.5) * CELL_PIXELS
    y, x = (centre + np.multiply(direction, distance)).astype(int).tolist()
    return x, y
