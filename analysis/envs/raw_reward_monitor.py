"""Raw rewards, life losses and `info` scalars of an environment, regardless of its wrappers."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlvisitor.analysis.core.episode import INFO_PREFIX, LIFE_LOST, WRAPPED_REWARD
from rlvisitor.analysis.envs.space_specs import Env

MAX_INFO_DEPTH = 3
LIBRARY_PACKAGES = ("gymnasium", "stable_baselines3", "sb3_contrib", "rlvisitor")
LIVES = INFO_PREFIX + "lives"


class _RewardAccumulator(gym.Wrapper[Any, Any, Any, Any]):
    """The innermost wrapper, which sums the rewards before any other wrapper clips or scales them."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.total = 0.0
        self.last_observation: Any = None
        self.observation_before_reset: Any = None
        self.total_before_reset: float | None = None
        """None unless the environment was reset after the monitor's last read."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self.total_before_reset is None:
            self.observation_before_reset = copy.deepcopy(self.last_observation)
            self.total_before_reset = self.total
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        # A vector reward makes the total NaN. The monitor then uses the wrapped, scalarised reward.
        self.total += result[1] if isinstance(result[1], float) else _to_scalar(result[1])
        self.last_observation = result[0]
        return result


class RawRewardMonitor:
    """A reader of the unwrapped environment's rewards, which inserts an accumulator under the wrappers.

    Args:
        env: If it is None or has no wrappers, the rewards that the caller passes count as raw.

    Attributes:
        may_shape_rewards: Whether a custom wrapper may change the rewards.
    """

    def __init__(self, env: Env | None) -> None:
        self._env = env
        self._ale = getattr(env and env.unwrapped, "ale", None)
        self._lives = 0.0
        wrappers = [layer for layer in iter_env_layers(env) if isinstance(layer, gym.Wrapper)] if env else []
        self.may_shape_rewards = any(map(_can_shape_rewards, wrappers))
        self._accumulator = _RewardAccumulator(wrappers[-1].env) if wrappers else None
        if self._accumulator:
            self._innermost_wrapper = wrappers[-1]
            self._innermost_wrapper.env = self._accumulator

    def detach(self) -> None:
        """Remove the accumulator from the environment's wrappers."""
        if self._accumulator and self._innermost_wrapper.env is self._accumulator:
            self._innermost_wrapper.env = self._accumulator.env

    @property
    def is_game_in_progress(self) -> bool:
        """After termination: whether `EpisodicLifeEnv` ended the episode at a life loss, before game over."""
        env, accumulator = self._env, self._accumulator
        # A vector environment may have autoreset, and the next game's first steps clear `was_real_done`.
        if not (env and accumulator and accumulator.total_before_reset is None):
            return False
        return env.has_wrapper_attr("was_real_done") and not env.get_wrapper_attr("was_real_done")

    def undo_autoreset(self, final_observation: Any) -> Any:
        """Discard the rewards that followed a vector environment's autoreset.

        Returns:
            `final_observation` as it was before the reset, since the environment may reuse the object.
        """
        if (accumulator := self._accumulator) is None or accumulator.total_before_reset is None:
            return final_observation
        accumulator.total = accumulator.total_before_reset
        is_raw = data_equivalence(final_observation, accumulator.last_observation, exact=True)
        return accumulator.observation_before_reset if is_raw else final_observation

    def start_episode(self, info: Mapping[str, Any]) -> None:
        """Initialise the life count after a reset that returned `info`."""
        self._lives = self._ale.lives() if self._ale else info.get("lives", 0)
        if self._accumulator:
            self._accumulator.total_before_reset = None

    def clear_reward(self) -> None:
        self.pop_raw_reward(0)

    def pop_raw_reward(self, wrapped_reward: Any) -> float:
        """Return the raw reward accumulated since the last call, or `wrapped_reward` if there is none."""
        if (accumulator := self._accumulator) is None:
            return wrapped_reward if isinstance(wrapped_reward, float) else _to_scalar(wrapped_reward)
        total, accumulator.total, accumulator.total_before_reset = accumulator.total, 0.0, None
        return float(total) if total == total else _to_scalar(wrapped_reward)

    def extract_metrics(self, info: Mapping[str, Any], wrapped_reward: Any) -> dict[str, float]:
        """Return the scalars of `info`, with `WRAPPED_REWARD` and `LIFE_LOST` where they apply."""
        metrics = dict(iter_info_scalars(info)) if info else {}
        if self.may_shape_rewards:
            metrics[WRAPPED_REWARD] = _to_scalar(wrapped_reward)
        if (lives := metrics.get(LIVES)) is not None:
            metrics[LIFE_LOST], self._lives = lives < self._lives, lives
        return metrics


def _to_scalar(reward: Any) -> float:
    """Convert `reward` to a float, or to NaN unless it has exactly one element."""
    values = np.asarray(reward)
    return float(values.item()) if values.size == 1 else np.nan


def _can_shape_rewards(layer: Env) -> bool:
    """Return whether `layer` is a custom wrapper of `step` or `reward`, which may define the task reward."""
    step_package = type(layer).step.__module__.partition(".")[0]
    is_custom = type(layer).__module__.partition(".")[0] not in LIBRARY_PACKAGES
    return (
        isinstance(layer, gym.Wrapper)
        and is_custom
        and (step_package not in LIBRARY_PACKAGES or isinstance(layer, gym.RewardWrapper))
    )


def iter_env_layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers of `env`, outermost first, and then the unwrapped environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from iter_env_layers(env.env)


def get_step_limit(env: Env) -> int | None:
    """Return the smallest `TimeLimit` of `env`. `env.spec` has only the outermost, and is often None."""
    limits = (
        layer._max_episode_steps
        for layer in iter_env_layers(env)
        if isinstance(layer, gym.wrappers.TimeLimit)
    )
    return min(limits, default=None)


def iter_info_scalars(
    info: Mapping[Any, Any], prefix: str = INFO_PREFIX, depth: int = 1
) -> Iterator[tuple[str, float]]:
    """Yield the name and value of each scalar in `info`. Nested keys are joined with dots."""
    for key, value in info.items():
        if isinstance(value, int | float):
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf":
            yield f"{prefix}{key}", float(value.item())
        elif isinstance(value, Mapping) and depth < MAX_INFO_DEPTH:
            yield from iter_info_scalars(value, f"{prefix}{key}.", depth + 1)
