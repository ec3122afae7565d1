"""The verification of a policy that a mild perturbation breaks."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.causes.ground_truth.base import GroundTruth, require_condition, verify_healthy_run
from benchmarks.causes.run_directory import RunDirectory

# The mildest default strengths of `stress-test`.
STRENGTHS = {
    "observation-noise": 0.01,
    "observation-dropout": 0.05,
    "observation-delay": 1,
    "action-noise": 0.1,
    "action-delay": 1,
    "action-repeat": 1,
}
MAX_BROKEN_SUCCESS_RATE = 0.5


class MildPerturbation(gym.Wrapper):
    """Applies the perturbation `name` at its strength in `STRENGTHS` to a task with vector observations."""

    def __init__(self, env: gym.Env, name: str) -> None:
        super().__init__(env)
        self.name, self.strength = name, STRENGTHS[name]
        self.is_discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.rng, self.observations, self.actions = np.random.default_rng([seed or 0, 1]), [], []
        return self._perturb_observation(observation), info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *result = self.env.step(self._perturb_action(action))
        return self._perturb_observation(observation), *result

    def _perturb_observation(self, observation: np.ndarray) -> np.ndarray:
        self.observations.append(observation)
        match self.name:
            case "observation-noise":
                return observation + self.rng.normal(0, self.strength, observation.shape)
            case "observation-dropout":
                return observation * (self.rng.random(observation.shape) >= self.strength)
            case "observation-delay":
                return self.observations[max(0, len(self.observations) - 1 - self.strength)]
        return observation

    def _perturb_action(self, action: Any) -> Any:
        step_index, space = len(self.actions), self.action_space
        self.actions.append(action)
        match self.name:
            case "action-noise" if self.is_discrete:
                return self.rng.integers(space.n) if self.rng.random() < self.strength else action
            case "action-noise":
                noise = self.rng.normal(0, self.strength * (space.high - space.low) / 2)
                return np.clip(action + noise, space.low, space.high)
            case "action-delay" if step_index < self.strength:
                return self.actions[0] if self.is_discrete else np.zeros_like(action)
            case "action-delay":
                return self.actions[step_index - self.strength]
            case "action-repeat":
                return self.actions[step_index - step_index % (self.strength + 1)]
        return action


def create_perturbed_env(run: RunDirectory, name: str) -> gym.Env:
    return MildPerturbation(run.create_env(), name)


@dataclass(frozen=True)
class PerturbationSensitivity:
    """The last checkpoint succeeds unperturbed, and of `STRENGTHS` exactly `names` break it."""

    names: tuple[str, ...]
    kind = "perturbation-sensitivity"

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        unperturbed = verify_healthy_run(run)
        success_rates = {
            name: run.evaluate_checkpoint(env_factory=partial(create_perturbed_env, run, name)).success_rate
            for name in STRENGTHS
        }
        rates_text = ", ".join(f"{name} {rate:.0%}" for name, rate in success_rates.items())
        evidence = f"{unperturbed.evidence}; success under {rates_text}"
        broken_names = {name for name, rate in success_rates.items() if rate <= MAX_BROKEN_SUCCESS_RATE}
        require_condition(broken_names == set(self.names), f"exactly {self.names} to break it", evidence)
        return GroundTruth(evidence)
