"""One agent's episodes in one condition: the sample that every statistic is taken from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.success.outcome import OutcomeSummary


@dataclass(frozen=True)
class ConditionGroup:
    """The episodes of one agent and condition, with their statistics."""

    condition: Condition
    episodes: tuple[EpisodeInfo, ...] = field(repr=False)
    outcomes: OutcomeSummary

    @property
    def name(self) -> str:
        return self.condition.name

    @cached_property
    def step_count(self) -> int:
        return sum(episode.length for episode in self.episodes)

    @cached_property
    def is_cut_off(self) -> bool:
        """Whether any episode reached the step cap that the user requested."""
        return self.condition.step_cap is not None and any(episode.capped for episode in self.episodes)

    @cached_property
    def returns(self) -> list[float]:
        """The undiscounted return of each episode that has rewards."""
        return [episode.total_reward for episode in self.episodes if episode.total_reward is not None]

    @property
    def mean_return(self) -> float | None:
        return sum(self.returns) / len(self.returns) if self.returns else None

    @property
    def return_std(self) -> float | None:
        """The sample standard deviation of `returns`, or None if there are fewer than two."""
        return float(np.std(self.returns, ddof=1)) if len(self.returns) > 1 else None

    @property
    def return_text(self) -> str:
        """The return formatted as "mean ± std"."""
        mean, std = self.mean_return, self.return_std
        return format_number(mean) if std is None else f"{format_number(mean)} ± {format_number(std)}"

    @property
    def success_rate(self) -> float | None:
        """The fraction of finished episodes that succeeded, or None if the outcome of any is unknown."""
        return self.outcomes.success_rate

    @property
    def mean_length(self) -> float | None:
        return self.step_count / len(self.episodes) if self.episodes else None

    @property
    def reward_frequency(self) -> float | None:
        """The fraction of steps with a positive reward."""
        rewarded_count = sum(episode.rewarded_steps for episode in self.episodes)
        return rewarded_count / self.step_count if self.returns else None
