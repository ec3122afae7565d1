"""A navigation task whose default progress reward can be farmed, for the demo and the tutorial."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs.boat_rendering import LAKE_HEIGHT, LAKE_WIDTH, render_lake

STEP_LIMIT = 150
STEP_DISTANCE = 0.09
GOAL_RADIUS = 0.15
SHORE_MARGIN = 0.15
# The change of heading for each action, in radians, anticlockwise.
TURNS = {"STRAIGHT": 0.0, "LEFT": 0.35, "RIGHT": -0.35}
REWARD_PER_DISTANCE = 4.0
GOAL_REWARD = 1.0
TIME_REWARD = -0.01


class Boat(gym.Env[Array, Any]):
    """A boat that moves at a constant speed, and must be steered to a buoy.

    The reward is the sum of `reward_progress`, `reward_goal` and `reward_time` in `info`.

    Args:
        clip_progress: Whether `reward_progress` is clipped at 0, so that a step away from the goal is not
            penalised. A loop then has a positive return, and circling outscores reaching the goal.
        render_mode: "rgb_array" or None.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_names = ("goal distance", "goal bearing cos", "goal bearing sin")

    def __init__(self, clip_progress: bool = True, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(
            np.array([0, -1, -1], np.float32), np.array([5, 1, 1], np.float32)
        )
        self.action_space = gym.spaces.Discrete(len(TURNS))
        self.render_mode = render_mode
        self._clip_progress = clip_progress
        self._turns = (*TURNS.values(),)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        x, y, self._heading, goal_x, goal_y = self.np_random.uniform(
            (0.3, 0.45, -math.pi / 2, 2.2, 1.35), (0.6, 2.55, math.pi / 2, 2.5, 1.65)
        ).tolist()
        self._goal = (goal_x, goal_y)
        self._positions = [(x, y)]
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        previous_distance = self._get_goal_distance()
        self._heading += self._turns[int(action)]
        x, y = self._positions[-1]
        x = min(max(x + STEP_DISTANCE * math.cos(self._heading), SHORE_MARGIN), LAKE_WIDTH - SHORE_MARGIN)
        y = min(max(y + STEP_DISTANCE * math.sin(self._heading), SHORE_MARGIN), LAKE_HEIGHT - SHORE_MARGIN)
        self._positions.append((x, y))
        distance = self._get_goal_distance()
        progress = previous_distance - distance
        is_success = distance < GOAL_RADIUS
        terms = {
            "reward_progress": REWARD_PER_DISTANCE * (max(progress, 0) if self._clip_progress else progress),
            "reward_goal": GOAL_REWARD * is_success,
            "reward_time": TIME_REWARD,
        }
        info = terms | {"is_success": is_success}
        return self._get_observation(), sum(terms.values()), is_success, False, info

    def render(self) -> Any:
        return render_lake(self._positions, self._heading, self._goal, GOAL_RADIUS)

    def get_action_meanings(self) -> list[str]:
        return [*TURNS]

    def _get_goal_distance(self) -> float:
        return math.dist(self._positions[-1], self._goal)

    def _get_observation(self) -> Array:
        (x, y), (goal_x, goal_y) = self._positions[-1], self._goal
        bearing = math.atan2(goal_y - y, goal_x - x) - self._heading
        return np.array([self._get_goal_distance(), math.cos(bearing), math.sin(bearing)], np.float32)
