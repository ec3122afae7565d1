"""Tasks with discrete actions."""

import math

from gymnasium.spaces import Discrete

from benchmarks.causes.environments.base import ScalarEnv, Transition, clip_value


class Navigation(ScalarEnv):
    """A robot drives to a goal in a square room. `odometry_x` duplicates `x`, and `battery` has no effect."""

    observation_names = ("x", "y", "goal_x", "goal_y", "battery", "odometry_x")
    MOVES = ((0.1, 0.0), (-0.1, 0.0), (0.0, 0.1), (0.0, -0.1))
    GOAL_RADIUS = 0.2

    def __init__(self, clip_progress: bool = False) -> None:
        super().__init__(Discrete(len(self.MOVES)))
        self.clip_progress = clip_progress
        self.goal_x_range = (-0.9, 0.9)

    @property
    def odometry_x(self) -> float:
        return self.x

    @property
    def goal_distance(self) -> float:
        return math.hypot(self.goal_x - self.x, self.goal_y - self.y)

    def sample_start_state(self) -> None:
        self.battery = self.sample_uniform(0.5, 1)
        while True:
            self.x, self.y = self.sample_uniform(-0.3, 0.3), self.sample_uniform(-0.3, 0.3)
            self.goal_x, self.goal_y = self.sample_uniform(*self.goal_x_range), self.sample_uniform(-0.9, 0.9)
            if self.goal_distance > 0.5:
                return

    def apply_action(self, action: int) -> Transition:
        previous_distance, (delta_x, delta_y) = self.goal_distance, self.MOVES[action]
        is_collision = max(abs(self.x + delta_x), abs(self.y + delta_y)) > 1
        self.x, self.y = clip_value(self.x + delta_x), clip_value(self.y + delta_y)
        self.battery -= 0.005
        progress, is_success = previous_distance - self.goal_distance, self.goal_distance < self.GOAL_RADIUS
        terms = {
            "reward_progress": 3 * (max(progress, 0.0) if self.clip_progress else progress),
            "reward_goal": float(is_success),
            "reward_collision": -0.1 * is_collision,
            "reward_time": -0.01,
        }
        return Transition(terms, is_success)


class Courier(ScalarEnv):
    """A courier on a line fetches a parcel to a depot. Its actions are left, right, and pick up or drop."""

    observation_names = ("position", "parcel_offset", "depot_offset", "is_carrying", "parcel_size")
    CELL_COUNT = 8

    def __init__(self, pay_every_pickup: bool = False) -> None:
        super().__init__(Discrete(3))
        self.pay_every_pickup = pay_every_pickup

    @property
    def position(self) -> float:
        return self.cell / self.CELL_COUNT

    @property
    def parcel_offset(self) -> float:
        return (self.parcel_cell - self.cell) / 2

    @property
    def depot_offset(self) -> float:
        return (self.depot_cell - self.cell) / 2

    @property
    def route_length(self) -> int:
        return abs(self.parcel_cell - self.cell) + abs(self.depot_cell - self.parcel_cell)

    def sample_start_state(self) -> None:
        self.cell, self.parcel_cell, self.depot_cell = self.np_random.permutation(self.CELL_COUNT).tolist()[
            :3
        ]
        self.is_carrying, self.pickup_count, self.parcel_size = False, 0, self.sample_uniform(0, 1)

    def apply_action(self, action: int) -> Transition:
        previous_length, is_pickup = self.route_length, False
        if action < 2:
            self.cell = max(0, min(self.CELL_COUNT - 1, self.cell + 2 * int(action) - 1))
            self.parcel_cell = self.cell if self.is_carrying else self.parcel_cell
        elif self.cell == self.parcel_cell:
            is_pickup = self.is_carrying = not self.is_carrying
            self.pickup_count += is_pickup
        is_success = self.is_carrying and self.cell == self.depot_cell
        terms = {
            "route_reward": 0.1 * (previous_length - self.route_length),
            "pickup_reward": 0.5 * (is_pickup and (self.pay_every_pickup or self.pickup_count == 1)),
            "delivery_reward": 2.0 * is_success,
            "time_reward": -0.02,
        }
        return Transition(terms, is_success)


class Doors(ScalarEnv):
    """A corridor of doors, each opened by a push or by a pull. The observation does not show which."""

    observation_names = ("progress", "door_width", "brightness")
    DOOR_COUNT = 5

    def __init__(self) -> None:
        super().__init__(Discrete(3))

    @property
    def progress(self) -> float:
        return self.door_index / self.DOOR_COUNT

    def sample_door(self) -> None:
        self.opening_action, self.door_width = int(self.np_random.random() < 0.5), self.sample_uniform(0.5, 1)

    def sample_start_state(self) -> None:
        self.door_index, self.brightness = 0, self.sample_uniform(0, 1)
        self.sample_door()

    def apply_action(self, action: int) -> Transition:
        if is_opened := bool(action == self.opening_action):
            self.door_index += 1
            self.sample_door()
        is_success = self.door_index == self.DOOR_COUNT
        terms = {"reward_door": 0.2 * is_opened, "reward_exit": float(is_success), "reward_time": -0.03}
        return Transition(terms, is_success)


class Sorting(ScalarEnv):
    """A conveyor steers an item into the left bin if its `density` is negative, else into the right one."""

    observation_names = ("offset", "travel", "hue", "density", "length")
    STEP_COUNT = 8

    def __init__(self) -> None:
        super().__init__(Discrete(3))
        self.heavy_fraction = 0.6

    @property
    def travel(self) -> float:
        return self.step_index / self.STEP_COUNT

    def sample_start_state(self) -> None:
        self.step_index, self.offset = 0, self.sample_uniform(-0.2, 0.2)
        self.hue, self.length = self.sample_uniform(-1, 1), self.sample_uniform(0, 1)
        self.side = 1 if self.np_random.random() < self.heavy_fraction else -1
        self.density = self.side * self.sample_uniform(0.1, 0.5)

    def apply_action(self, action: int) -> Transition:
        self.offset = clip_value(self.offset + 0.2 * (int(action) - 1))
        self.step_index += 1
        is_finished = self.step_index == self.STEP_COUNT
        is_success = is_finished and self.side * self.offset > 0.3
        terms = {"reward_sorted": float(is_success), "reward_motor": -0.005 * (int(action) != 1)}
        return Transition(terms, is_success, is_finished and not is_success)


class Braking(ScalarEnv):
    """A car must stop before a barrier. Its actions are brake, coast and accelerate."""

    observation_names = ("gap", "speed", "grip")
    TIME_STEP = 0.1

    def __init__(self) -> None:
        super().__init__(Discrete(3))

    def sample_start_state(self) -> None:
        self.gap, self.speed = self.sample_uniform(120, 160), self.sample_uniform(8, 14)
        self.grip = self.sample_uniform(0.4, 1)

    def apply_action(self, action: int) -> Transition:
        acceleration = (-8 * self.grip, -0.2, 1.5)[action]
        self.speed = max(0.0, self.speed + acceleration * self.TIME_STEP)
        self.gap -= self.speed * self.TIME_STEP
        is_failure = self.gap <= 0
        is_success = not is_failure and self.speed == 0
        terms = {"reward_speed": 0.001 * self.speed, "reward_stop": float(is_success - is_failure)}
        return Transition(terms, is_success, is_failure)
