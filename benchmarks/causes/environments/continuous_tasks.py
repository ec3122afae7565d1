"""Tasks with continuous actions."""

import math

import numpy as np
from gymnasium.spaces import Box

from benchmarks.causes.environments.base import ScalarEnv, Transition, clip_value


class Docking(ScalarEnv):
    """A boat steers to a dock at the origin against a current, and fails if it leaves the harbour."""

    observation_names = ("x", "y", "current", "water_temperature")

    def __init__(self, alive_bonus: float = 0.0) -> None:
        super().__init__(Box(-1, 1, (2,), np.float32))
        self.alive_bonus = alive_bonus

    def sample_start_state(self) -> None:
        angle, distance = self.sample_uniform(0, math.tau), self.sample_uniform(0.6, 1)
        self.x, self.y = distance * math.cos(angle), distance * math.sin(angle)
        self.current, self.water_temperature = self.sample_uniform(-0.1, 0.1), self.sample_uniform(-0.5, 0.5)

    def apply_action(self, action: np.ndarray) -> Transition:
        thrust_x, thrust_y = map(clip_value, action)
        previous_distance = math.hypot(self.x, self.y)
        self.x += 0.12 * (thrust_x + self.current)
        self.y += 0.12 * thrust_y
        distance = math.hypot(self.x, self.y)
        is_success, is_failure = distance < 0.2, distance > 1.5
        terms = {
            "reward_approach": 2 * (previous_distance - distance),
            "reward_alive": self.alive_bonus,
            "reward_ctrl": -0.01 * (thrust_x**2 + thrust_y**2),
            "reward_dock": float(is_success),
            "reward_grounding": -float(is_failure),
        }
        return Transition(terms, is_success, is_failure)


class Descent(ScalarEnv):
    """A lander with a random payload must touch down slowly. `altitude` is in units of 5 m."""

    observation_names = ("altitude", "velocity", "hull_temperature", "payload", "antenna_angle")
    TIME_STEP, GRAVITY, MAX_THRUST, MAX_TOUCHDOWN_SPEED = 0.25, 1.6, 5.0, 1.0

    def __init__(self) -> None:
        super().__init__(Box(-1, 1, (1,), np.float32))
        self.payload_range = (0.0, 1.3)

    def sample_start_state(self) -> None:
        self.altitude, self.velocity = self.sample_uniform(1.4, 2), self.sample_uniform(-2, -1)
        self.hull_temperature, self.antenna_angle = self.sample_uniform(0, 1), self.sample_uniform(-0.5, 0.5)
        self.payload = self.sample_uniform(*self.payload_range)

    def apply_action(self, action: np.ndarray) -> Transition:
        throttle = (clip_value(action[0]) + 1) / 2
        self.velocity += (self.MAX_THRUST * throttle / (1 + self.payload) - self.GRAVITY) * self.TIME_STEP
        self.altitude += self.velocity * self.TIME_STEP / 5
        has_landed = self.altitude <= 0
        is_success = has_landed and self.velocity > -self.MAX_TOUCHDOWN_SPEED
        is_failure = (has_landed and not is_success) or self.altitude > 3
        reference_velocity = -0.5 - max(self.altitude, 0)
        terms = {
            "reward_tracking": -0.2 * abs(self.velocity - reference_velocity),
            "reward_fuel": -0.01 * throttle,
            "reward_touchdown": float(is_success - is_failure),
        }
        return Transition(terms, is_success, is_failure)


class Levitation(ScalarEnv):
    """A magnet holds a ball at an unstable equilibrium against gusts, in a simulator without latency."""

    observation_names = ("offset", "coil_temperature")
    is_survival_task = True

    def __init__(self) -> None:
        super().__init__(Box(-1, 1, (1,), np.float32))

    def sample_start_state(self) -> None:
        self.offset, self.coil_temperature = self.sample_uniform(-0.6, 0.6), self.sample_uniform(-0.5, 0.5)

    def apply_action(self, action: np.ndarray) -> Transition:
        self.offset = 1.7 * self.offset + clip_value(action[0]) + self.sample_uniform(-0.3, 0.3)
        terms = {"reward_alive": 0.2, "reward_offset": -0.1 * abs(self.offset)}
        return Transition(terms, is_failure=abs(self.offset) > 2)
