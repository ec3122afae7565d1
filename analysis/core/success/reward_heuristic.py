"""Inference of what termination means in an unknown environment, from the rewards in episode headers.

It errs toward an unknown outcome: each rule needs evidence that contradicts the alternatives.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from rlvisitor.analysis.core.episode import EndingSummary, EpisodeInfo
from rlvisitor.analysis.core.success.end_flags import EndFlagModel
from rlvisitor.analysis.core.success.ending_rule import (
    GOAL_RULE,
    NO_RULE,
    SURVIVAL_RULE,
    EndingRule,
    make_bonus_rule,
)

# A property of an environment must hold for this fraction of its steps or episodes.
MIN_SUPPORT_FRACTION = 0.9
# A final reward is no bonus or penalty if more episodes than this reach it before their last step.
MAX_SPIKE_FRACTION = 0.25
MIN_BONUS_RATIO = 0.25


class _StepRewards(NamedTuple):
    """Each episode's reward range before its last step. Episodes of one step have none."""

    minima: list[float]
    maxima: list[float]

    @property
    def is_constant(self) -> bool:
        return bool(self.minima) and min(self.minima) == max(self.maxima)


def infer_ending_rule(episodes: Sequence[EpisodeInfo], end_flags: EndFlagModel) -> EndingRule:
    """Infer the rule of the environment that `episodes` were played in. Return `NO_RULE` without evidence."""
    terminated, truncated = [], []
    step_rewards = _StepRewards([], [])
    endings: list[EndingSummary] = []
    final_rewards = []
    for info in episodes:
        if (ending := info.ending) is None or ending.final_reward is None:
            continue
        if ending.min_reward is not None and ending.max_reward is not None:
            step_rewards.minima.append(ending.min_reward)
            step_rewards.maxima.append(ending.max_reward)
        if (end_kind := end_flags.classify_end(info)) in ("termination", "ambiguous"):
            terminated.append(info)
            endings.append(ending)
            final_rewards.append(ending.final_reward)
        elif end_kind == "time-limit":
            truncated.append(info)
    if not terminated or not step_rewards.minima:
        return NO_RULE

    low, high = median(step_rewards.minima), median(step_rewards.maxima)
    bonus_threshold = _find_threshold(final_rewards, step_rewards.maxima, high, high - low)
    penalty_threshold = -_find_threshold(
        _negate(final_rewards), _negate(step_rewards.minima), -low, high - low
    )
    lengths = {info.length for info in terminated}
    if len(lengths) == 1 and all(info.length <= max(lengths) for info in episodes):
        # At a fixed horizon, a final reward may be a score. Only a binary one is a verdict.
        is_binary = len(set(final_rewards)) == 2 and min(final_rewards) <= 0 and step_rewards.is_constant
        return make_bonus_rule(bonus_threshold) if is_binary and bonus_threshold < math.inf else NO_RULE
    if bonus_threshold < math.inf:
        bonuses = {reward for reward in final_rewards if reward > bonus_threshold}
        # The lower of two very different bonuses may be a consolation for a failure.
        if len(bonuses) == 2 and min(bonuses) < MIN_BONUS_RATIO * max(bonuses):
            return GOAL_RULE._replace(termination="unknown", bonus_threshold=min(bonuses))
        return make_bonus_rule(bonus_threshold)

    unpenalised_endings = [
        ending for ending, reward in zip(endings, final_rewards, strict=True) if reward >= penalty_threshold
    ]
    # If only some terminations have the penalty, the others may be at a goal.
    has_uniform_terminations = len(unpenalised_endings) in (0, len(endings))
    if has_uniform_terminations and _has_survival_reward(terminated, truncated, step_rewards):
        return SURVIVAL_RULE
    if high < 0 and _is_cost_minimal_at_termination(unpenalised_endings):
        return GOAL_RULE._replace(penalty_threshold=penalty_threshold)
    return EndingRule(penalty_threshold=penalty_threshold)


def _negate(values: list[float]) -> list[float]:
    return [-value for value in values]


def _find_threshold(final_rewards: list[float], maxima: list[float], high: float, spread: float) -> float:
    """Return the reward above which a final reward is a bonus, or infinity if none of `final_rewards` is.

    Args:
        maxima: Each episode's highest reward before its last step.
        high: The median of `maxima`.
        spread: The width of a typical episode's reward range.
    """
    threshold = max(0, high + spread, 2 * high)
    if not (bonuses := [reward for reward in final_rewards if reward > threshold]):
        return math.inf
    typical_bonus = median(bonuses)
    spike_count = sum(reward >= typical_bonus for reward in maxima)
    # An event that is also rewarded mid-episode, such as a point in a game, only coincided with the end.
    is_ordinary_event = typical_bonus in maxima or spike_count > MAX_SPIKE_FRACTION * len(maxima)
    return math.inf if is_ordinary_event else threshold


def _has_survival_reward(
    terminated: list[EpisodeInfo], truncated: list[EpisodeInfo], step_rewards: _StepRewards
) -> bool:
    """Return whether nearly all steps are rewarded, and terminating forfeits return."""
    if step_rewards.is_constant:
        return step_rewards.minima[0] > 0
    # With dense rewards, unequal lengths are no evidence: an episode may terminate at a goal.
    if not truncated or not all(map(_has_positive_rewards, (terminated, truncated))):
        return False
    terminated_return = median(info.total_reward or 0 for info in terminated)
    return terminated_return < MIN_SUPPORT_FRACTION * max(info.total_reward or 0 for info in truncated)


def _has_positive_rewards(episodes: list[EpisodeInfo]) -> bool:
    rewarded_count = sum(info.rewarded_steps for info in episodes)
    # The terminal step often has no reward.
    return rewarded_count >= MIN_SUPPORT_FRACTION * sum(info.length - info.terminated for info in episodes)


def _is_cost_minimal_at_termination(endings: list[EndingSummary]) -> bool:
    """Return whether the last step costs no more than any other, as at a goal and unlike in a divergence."""
    is_minimal = [
        ending.final_reward >= ending.max_reward
        for ending in endings
        if ending.final_reward is not None and ending.max_reward is not None
    ]
    return sum(is_minimal) >= MIN_SUPPORT_FRACTION * len(is_minimal)
