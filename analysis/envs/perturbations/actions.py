"""Perturbations of the action between the policy and the environment."""

from collections import deque
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import spaces

from rlvisitor.analysis.envs.perturbations.base import PerturbationWrapper
from rlvisitor.analysis.envs.space_specs import Env, describe_actions

EXECUTED_ACTION_KEY = "executed_action"
MAX_REPORTED_DIMENSIONS = 32
IDLE_ACTION_NAMES = ("NOOP", "NO TORQUE")


class ActionPerturbation(PerturbationWrapper):
    """A wrapper that executes another action than the policy's, and reports it in `info`."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        executed_action = self.perturb_action(action)
        values = np.ravel(executed_action).tolist()
        # An environment may modify the array, which a perturbation may execute again.
        is_array = isinstance(executed_action, np.ndarray)
        observation, reward, terminated, truncated, info = self.env.step(
            executed_action.copy() if is_array else executed_action
        )
        if len(values) <= MAX_REPORTED_DIMENSIONS:
            info = {**info, EXECUTED_ACTION_KEY: values[0] if len(values) == 1 else dict(enumerate(values))}
        return observation, reward, terminated, truncated, info

    def perturb_action(self, action: Any) -> Any:
        raise NotImplementedError


class ActionNoise(ActionPerturbation):
    """Gaussian noise on a continuous action, or a uniform replacement of each discrete dimension."""

    def perturb_action(self, action: Any) -> Any:
        space: Any = self.action_space
        if isinstance(space, spaces.Box):
            half_range = (space.high.astype(np.float64) - space.low) / 2
            scale = self.strength * np.where(np.isfinite(half_range), half_range, 1)
            noisy_action = np.clip(
                action + scale * self.rng.standard_normal(space.shape), space.low, space.high
            )
            return (noisy_action if action.dtype.kind == "f" else np.rint(noisy_action)).astype(action.dtype)
        # Both numbers are always drawn, so a larger strength replaces a superset of the steps.
        is_replaced = self.rng.random(space.shape) < self.strength
        if isinstance(space, spaces.Discrete):
            random_index = self.rng.integers(space.n)
            return int(space.start + random_index) if is_replaced else action
        if isinstance(space, spaces.MultiDiscrete):
            random_action = space.start + self.rng.integers(space.nvec)
        else:
            random_action = self.rng.integers(2, size=space.shape)
        return np.where(is_replaced, random_action, action).astype(action.dtype)


class RandomPolicy(ActionNoise):
    """At the strength 1, ignores the policy: uniform actions, or standard normal ones if unbounded."""

    def perturb_action(self, action: Any) -> Any:
        if not isinstance(space := self.action_space, spaces.Box):
            return super().perturb_action(action)
        is_bounded = np.isfinite(space.low) & np.isfinite(space.high)
        uniform = self.rng.uniform(np.where(is_bounded, space.low, 0), np.where(is_bounded, space.high, 0))
        values = np.where(is_bounded, uniform, self.rng.standard_normal(space.shape))
        values = np.clip(values, space.low, space.high)
        return (values if action.dtype.kind == "f" else np.rint(values)).astype(action.dtype)


class ActionDelay(ActionPerturbation):
    """Executes the action of `strength` steps earlier. Until there is one, the environment idles.

    If no idle action is known, the first action is held instead.
    """

    def start_episode(self) -> None:
        delay, idle_action = int(self.strength), _find_idle_action(self.env)
        self._actions: deque[Any] = deque([] if idle_action is None else [idle_action] * delay, delay + 1)

    def perturb_action(self, action: Any) -> Any:
        self._actions.append(action)
        return self._actions[0]


class ActionRepeat(ActionPerturbation):
    """Holds each executed action for `strength` more steps, and ignores the policy's actions meanwhile."""

    def start_episode(self) -> None:
        self._step_count = 0

    def perturb_action(self, action: Any) -> Any:
        if self._step_count % (self.strength + 1) == 0:
            self._held_action = action
        self._step_count += 1
        return self._held_action


def _find_idle_action(env: Env) -> Any:
    """Return zero for continuous and binary actions, or a discrete one in `IDLE_ACTION_NAMES`, or None."""
    space = env.action_space
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros_like(space.low), space.low, space.high)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype)
    if isinstance(space, spaces.Discrete):
        names = describe_actions(space, env).names
        return next(
            (int(space.start) + names.index(name) for name in IDLE_ACTION_NAMES if name in names), None
        )
    return None
