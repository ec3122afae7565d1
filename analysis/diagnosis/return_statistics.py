"""95% confidence intervals of returns, and comparisons of two agents (after Agarwal et al., 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.estimates import TAIL_PROBABILITY, Estimate, estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.comparability import has_unequal_step_cap
from rlvisitor.analysis.diagnosis.return_intervals import (
    Bounds,
    compute_difference_test,
    compute_failure_loss,
    compute_interquartile_bounds,
    compute_mean_bounds,
)

SIGNIFICANCE_LEVEL = 2 * TAIL_PROBABILITY
MIN_SIGNIFICANT_EPISODES = 5
LARGE_SAMPLE_SIZE = 30
# The sum of the normal quantiles for a two-sided test at 5% with a power of 80%.
POWER_Z_SUM = 2.8
MAX_SUGGESTED_EPISODES = 1000
MAX_LISTED_RETURNS = 10


class ReturnSamples(NamedTuple):
    first: Array
    second: Array
    paired: bool


class ReturnComparison(FrozenModel):
    """A two-sample comparison of the returns of a first and a second agent."""

    paired: bool
    episodes: int
    """The number of pairs, or the size of the smaller sample."""
    difference: Estimate
    """The first agent's mean return minus the second's."""
    wins: Estimate
    """The probability of improvement: that the first agent's return is higher. A tie counts as half."""
    p_value: float
    """The p-value of the two-sided t-test for equal means, or of a permutation test if no return varies."""
    adjusted_p_value: float | None = None
    """`p_value` adjusted for an unseen failure and for several pairs. None in results of formats 1 and 2."""
    needed: int | None = None
    """The number of episodes that detects a difference of this size with a power of about 80%."""
    tied: bool = False
    """Whether the two returns of every pair, or all returns if not `paired`, are equal."""

    @property
    def is_significant(self) -> bool:
        """Whether there are enough episodes, and `adjusted_p_value` is under 5%."""
        p_value = self.p_value if self.adjusted_p_value is None else self.adjusted_p_value
        return self.episodes >= MIN_SIGNIFICANT_EPISODES and p_value < SIGNIFICANCE_LEVEL

    @property
    def reversed(self) -> ReturnComparison:
        """The same comparison with the agents swapped."""
        return self.model_copy(
            update={"difference": self.difference.subtract_from(0), "wins": self.wins.subtract_from(1)}
        )

    def describe(self, first: str, second: str) -> str:
        """State the result in a sentence, with `first` and `second` as the agents' titles."""
        episodes_text, difference = format_count(self.episodes, "episode"), self.difference.value
        higher, lower = (first, second) if difference > 0 else (second, first)
        margin = f"by {format_number(abs(difference))} on average"
        if self.is_significant:
            return f"{higher} outperforms {lower}, {margin}."
        if self.episodes > 1 and self.tied:
            return f"{first} and {second} have the same return in all {episodes_text}."
        suggestion = f" A difference of this size needs about {self.needed:,}." if self.needed else ""
        if self.episodes >= MIN_SIGNIFICANT_EPISODES and self.p_value < SIGNIFICANCE_LEVEL:
            return (
                f"{higher} scored higher than {lower}, {margin}, but {episodes_text} are too few to rule out "
                f"chance or a rare failure.{suggestion}"
            )
        if self.needed is None and self.episodes >= LARGE_SAMPLE_SIZE:
            return f"{episodes_text} show no significant difference between {first} and {second}."
        verb = "is" if self.episodes == 1 else "are"
        return f"{episodes_text} {verb} too few to distinguish {first} from {second}.{suggestion}"


def estimate_mean(returns: Array | Sequence[float]) -> Estimate:
    """Estimate the mean of one or more `returns`, with a 95% interval if the sample supports one."""
    values = np.asarray(returns, np.float64)
    return _build_estimate(values.mean(), compute_mean_bounds(values), len(values))


def estimate_interquartile_mean(returns: Array | Sequence[float]) -> Estimate:
    """Estimate the mean of the middle 50% of `returns`, with a 95% interval if the sample supports one."""
    values = np.sort(np.asarray(returns, np.float64))
    trim_count = len(values) // 4
    value = values[trim_count : len(values) - trim_count].mean()
    if len(values) > 1 and values[0] == values[-1]:
        # More of the same return would give no interval either.
        return Estimate(value=values[0])
    return _build_estimate(value, compute_interquartile_bounds(values), len(values))


def format_returns(returns: Sequence[float]) -> str:
    """List the distinct `returns` in ascending order, such as "20, 480, 500 ×3"."""
    texts = [
        format_number(value) + (f" ×{count:,}" if count > 1 else "")
        for value, count in zip(*np.unique(returns, return_counts=True), strict=True)
    ]
    if len(texts) > MAX_LISTED_RETURNS:
        texts[MAX_LISTED_RETURNS - 1 : -1] = ["…"]
    return ", ".join(texts)


def compare_returns(first: Array, second: Array, paired: bool) -> ReturnComparison:
    """Compare two samples of returns. If `paired`, equal indices belong to the same seed."""
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    count, mean_difference = min(len(first), len(second)), float(first.mean() - second.mean())
    if paired:
        win_rate = float(np.sign(first - second).mean() + 1) / 2
    else:
        # Each lower return of `second` is counted twice, and each equal one once.
        sorted_second = np.sort(second)
        ranks = np.searchsorted(sorted_second, first, "left") + np.searchsorted(sorted_second, first, "right")
        win_rate = float(ranks.mean() / len(second) / 2)
    difference, p_value, adjusted_p_value, needed = Estimate(value=mean_difference), 1.0, 1.0, None
    if count > 1:
        test = compute_difference_test(first, second, paired)
        difference = _build_estimate(mean_difference, test.bounds, count)
        p_value, adjusted_p_value = float(test.student_p_value), float(test.p_value)
        failure_loss = float(compute_failure_loss(first if mean_difference > 0 else second))
        needed = _estimate_required_episodes(mean_difference, float(test.standard_error), failure_loss, count)
    return ReturnComparison(
        paired=paired,
        episodes=count,
        difference=difference,
        wins=estimate_proportion(win_rate * count, count),
        p_value=p_value,
        adjusted_p_value=adjusted_p_value,
        needed=needed,
        tied=np.array_equal(first, second) if paired else not np.ptp(np.append(first, second)),
    )


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction, which limits the probability of any false positive among `p_values`."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(p_values), 0, -1))
    return [min(1.0, float(p_value)) for p_value in adjusted[np.argsort(order)]]


def compare_episode_returns(
    first: Sequence[EpisodeInfo], second: Sequence[EpisodeInfo]
) -> ReturnComparison | None:
    """Compare the returns that `select_compared_returns` selects, or return None if it selects none."""
    samples = select_compared_returns(first, second)
    return compare_returns(*samples) if samples else None


def select_compared_returns(
    first: Sequence[EpisodeInfo], second: Sequence[EpisodeInfo]
) -> ReturnSamples | None:
    """Return the returns of two groups of episodes, paired by seed if half the smaller group is matched.

    Returns:
        None if a group has no returns, or if a step cap truncated one episode before another one ended.
    """
    groups = [[info for info in group if info.total_reward is not None] for group in (first, second)]
    pairs = [*match_episodes_by_seed(groups).values()]
    if is_paired := bool(pairs) and 2 * len(pairs) >= min(map(len, groups)):
        groups = [[pair[index] for pair in pairs] for index in (0, 1)]
    # Dropping the capped episodes instead would drop exactly those in which the agent did well.
    if not all(groups) or any(map(has_unequal_step_cap, pairs if is_paired else [[*groups[0], *groups[1]]])):
        return None
    first_returns, second_returns = (np.array([info.total_reward for info in group]) for group in groups)
    return ReturnSamples(first_returns, second_returns, is_paired)


def match_episodes_by_seed(
    episode_groups: Sequence[Sequence[EpisodeInfo]],
) -> dict[int, tuple[EpisodeInfo, ...]]:
    """Return one episode of each group for every seed that all groups have.

    Where a group has several episodes on a seed, the mode (deterministic or stochastic) that is more
    frequent on that seed is preferred.
    """
    groups_by_seed: list[dict[int, list[EpisodeInfo]]] = [{} for _ in episode_groups]
    for episodes_by_seed, group in zip(groups_by_seed, episode_groups, strict=True):
        for info in group:
            if info.seed is not None:
                episodes_by_seed.setdefault(info.seed, []).append(info)

    def select_same_mode(candidates: list[list[EpisodeInfo]]) -> tuple[EpisodeInfo, ...]:
        modes = [info.greedy for episodes in candidates for info in episodes]
        majority_mode = max((True, False), key=modes.count)
        return tuple(
            min(episodes, key=lambda info: info.greedy is not majority_mode) for episodes in candidates
        )

    seeds = sorted(set(groups_by_seed[0]).intersection(*groups_by_seed[1:]))
    return {seed: select_same_mode([group[seed] for group in groups_by_seed]) for seed in seeds}


def _estimate_required_episodes(
    difference: float, standard_error: float, failure_loss: float, count: int
) -> int | None:
    """Return the first size above `count` at which `difference` exceeds noise and an unseen failure."""
    sizes = np.arange(max(count + 1, MIN_SIGNIFICANT_EPISODES), MAX_SUGGESTED_EPISODES + 1)
    # Two more episodes make up for the difference between Student's and the normal quantiles.
    noise = POWER_Z_SUM * standard_error * np.sqrt(count / (sizes - 2))
    unseen_failure_rate = 1 - TAIL_PROBABILITY ** (1 / sizes)
    sufficient_sizes = sizes[np.hypot(noise, unseen_failure_rate * failure_loss) < abs(difference)]
    return int(sufficient_sizes[0]) if len(sufficient_sizes) else None


def _build_estimate(value: float, bounds: Bounds, sample_size: int) -> Estimate:
    if np.isnan(bounds.low):
        return Estimate(
            value=value, more_episodes_needed=max(0, int(bounds.required_size) - sample_size) or None
        )
    return Estimate(value=value, low=min(value, float(bounds.low)), high=max(value, float(bounds.high)))
