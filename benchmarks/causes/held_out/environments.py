"""The environments of the held-out set, registered on import."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.causes.environments.base import ScalarEnv, Transition, clip_value


class Pushing(ScalarEnv):
    """A gripper on a rail must push a block to the position 1."""

    observation_names = ("gap", "block_position", "block_width")

    def __init__(self, contact_bonus: float = 0.0) -> None:
        super().__init__(Box(-1, 1, (1,), np.float32))
        self.contact_bonus = contact_bonus

    def sample_start_state(self) -> None:
        self.gap, self.block_position = self.sample_uniform(0.2, 0.6), self.sample_uniform(0, 0.4)
        self.block_width = self.sample_uniform(0.1, 0.3)

    def apply_action(self, action: np.ndarray) -> Transition:
        displacement, previous_gap = 0.1 * clip_value(action[0]), self.gap
        push_distance = max(0.0, displacement - self.gap)
        self.gap = min(1.0, max(0.0, self.gap - displacement))
        self.block_position += push_distance
        is_success = self.block_position >= 1
        terms = {
            "reach_reward": previous_gap - self.gap,
            "contact_reward": self.contact_bonus * (self.gap < 0.15),
            "push_reward": push_distance,
            "goal_reward": float(is_success),
        }
        return Transition(terms, is_success)


class Rover(ScalarEnv):
    """A rover drives to a site ahead, and fails at zero `charge`. A charger is behind its start.

    Its actions are reverse, wait and forward.
    """

    observation_names = ("position", "site_position", "slope", "charge", "dust_level")
    CHARGER_POSITION = -0.35

    def __init__(self, min_charge: float = 0.27) -> None:
        super().__init__(Discrete(3))
        self.min_charge = min_charge

    def sample_start_state(self) -> None:
        self.position, self.site_position = self.sample_uniform(-0.05, 0.05), self.sample_uniform(0.85, 1.05)
        self.slope, self.dust_level = self.sample_uniform(-1, 1), self.sample_uniform(0, 1)
        self.charge = self.sample_uniform(self.min_charge, 1)

    def apply_action(self, action: int) -> Transition:
        displacement = 0.1 * (int(action) - 1)
        self.position = max(-0.5, self.position + displacement)
        self.charge -= 0.01 + abs(displacement) * (0.32 + 0.03 * self.slope)
        if self.position <= self.CHARGER_POSITION:
            self.charge = 1.0
        is_success = self.position >= self.site_position
        terms = {"reward_forward": displacement, "reward_time": -0.01, "reward_site": float(is_success)}
        return Transition(terms, is_success, is_failure=self.charge <= 0 and not is_success)


class Incubator(ScalarEnv):
    """A heater keeps the temperature within 1 of its setpoint. `noise` affects both it and its sensor."""

    observation_names = ("measured_error", "heat_loss", "humidity")
    is_survival_task = True
    MAX_POWER = 4.0

    def __init__(self, noise: float = 0.01) -> None:
        super().__init__(Box(-self.MAX_POWER, self.MAX_POWER, (1,), np.float32))
        self.noise = noise

    def sample_start_state(self) -> None:
        self.error = self.measured_error = self.sample_uniform(-0.4, 0.4)
        self.heat_loss, self.humidity = self.sample_uniform(1.5, 2.5), self.sample_uniform(0, 1)

    def apply_action(self, action: np.ndarray) -> Transition:
        power = clip_value(action[0], self.MAX_POWER)
        self.error += 0.06 * (power - self.heat_loss) + self.np_random.normal(0, self.noise)
        self.measured_error = self.error + self.np_random.normal(0, self.noise)
        terms = {"reward_alive": 1.0, "reward_error": -abs(self.error), "reward_power": -0.01 * abs(power)}
        return Transition(terms, is_failure=abs(self.error) > 1)


for name, time_limit in {"Pushing": 50, "Rover": 40, "Incubator": 60}.items():
    gym.register(f"{name}-v0", f"{__name__}:{name}", max_episode_steps=time_limit)
