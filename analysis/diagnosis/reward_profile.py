"""The reward structure of an environment, inferred from the episodes of all its agents."""

from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable

# Rewards are sparse if one value makes up this fraction of them.
SPARSE_FRACTION = 0.5
# The environment has a survival reward if this fraction of the rewards is positive.
SURVIVAL_REWARD_FRACTION = 0.9
# The other rewards are negligible if the terminal reward is this many times as large.
TERMINAL_REWARD_RATIO = 100
MIN_REWARD_INTERVALS = 5


@dataclass(frozen=True)
class RewardProfile:
    """Reward statistics that decide which steps count as rewarded."""

    median: float
    low: float
    """The 1st percentile of the rewards, or their minimum if most are equal."""
    high: float
    """The 99th percentile of the rewards, or their maximum if most are equal."""
    is_sparse: bool
    terminal_reward: float
    """The highest reward on the last step of a terminated episode."""
    is_terminal_reward_dominant: bool
    has_survival_reward: bool
    reward_interval: float | None
    """The 90th percentile of the number of steps to the next reward. None with too few sparse rewards."""

    @classmethod
    def from_step_table(cls, table: StepTable) -> RewardProfile | None:
        """Infer the profile from `table`. Return None if it has no finite reward."""
        rewards = table.get_values("reward") if "reward" in table.columns else np.empty(0)
        if not len(finite_rewards := rewards[np.isfinite(rewards)]):
            return None
        low, median, high = np.quantile(finite_rewards, [0.01, 0.5, 0.99], method="nearest")
        terminal_reward = max(
            (episode.finite_rewards[-1] for episode in table.episodes if _has_terminal_reward(episode)),
            default=0,
        )
        has_mode = bool(np.mean(finite_rewards == median) >= SPARSE_FRACTION)
        is_dominant = not has_mode and terminal_reward > TERMINAL_REWARD_RATIO * max(-low, high)
        if has_mode:
            low, high = finite_rewards.min(), finite_rewards.max()
        rewarded_rows = np.flatnonzero(rewards > max(median, 0))
        intervals = np.minimum(np.diff(rewarded_rows, prepend=-1), table.get_values("t")[rewarded_rows] + 1)
        has_enough_intervals = has_mode and len(intervals) >= MIN_REWARD_INTERVALS
        return cls(
            median=median,
            low=low,
            high=high,
            is_sparse=has_mode or is_dominant,
            terminal_reward=terminal_reward,
            is_terminal_reward_dominant=is_dominant,
            has_survival_reward=bool(np.mean(finite_rewards > 0) >= SURVIVAL_REWARD_FRACTION),
            reward_interval=float(np.quantile(intervals, 0.9)) if has_enough_intervals else None,
        )

    @property
    def is_all_zero(self) -> bool:
        return self.is_sparse and self.low == self.high == self.terminal_reward == 0

    def compute_rewarded_mask(self, rewards: Array) -> Mask:
        """Mark the rewards that indicate progress. If all others are costs, a reward of zero does."""
        if self.is_terminal_reward_dominant:
            return rewards > self.terminal_reward / TERMINAL_REWARD_RATIO
        if not self.is_sparse:
            return (rewards >= (self.low + self.high) / 2) | ((rewards > 0) & self.has_survival_reward)
        if self.high == 0 and self.low < 0:
            return np.asarray(rewards == 0)
        return (rewards > 0) | (rewards > self.median)


def _has_terminal_reward(episode: EpisodeSteps) -> bool:
    return episode.info.terminated and "reward" in episode.stored_columns
