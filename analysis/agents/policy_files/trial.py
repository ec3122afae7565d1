"""A trial that chooses among candidate networks by their returns on the same seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# Far above the seeds that `record` and `diagnose` use, so that the choice does not bias their returns.
FIRST_TRIAL_SEED = 2_000_000_000
ROUND_EPISODES = (4, 8, 16, 32)
"""The total number of episodes of each remaining candidate after each round."""
# No further round starts once the trial has taken this many steps. Time would make the result vary.
STEP_BUDGET = 40_000
MIN_STANDARD_ERRORS = 3
# A smaller difference is no evidence even if it is consistent: the true network need not be the best one.
MIN_RELATIVE_DIFFERENCE = 0.05

EpisodePlayer = Callable[[int], tuple[float, int]]
"""Plays the episode of a seed, and returns its return and its length."""


@dataclass(frozen=True)
class TrialResult:
    returns: list[list[float]]
    """Each candidate's returns, in seed order. A rejected candidate has fewer."""
    remaining: list[int]
    """The indices of the candidates that no other one is clearly better than, in ascending order."""


def run_trial(players: Sequence[EpisodePlayer]) -> TrialResult:
    """Play `players` in rounds, and reject those whose paired returns are clearly below the best one's."""
    returns: list[list[float]] = [[] for _ in players]
    remaining, step_count = [*range(len(players))], 0
    for episode_count in ROUND_EPISODES:
        for index in remaining:
            for episode_index in range(len(returns[index]), episode_count):
                episode_return, length = players[index](FIRST_TRIAL_SEED + episode_index)
                returns[index].append(episode_return)
                step_count += length
        best_returns = max((returns[index] for index in remaining), key=sum)
        remaining = [index for index in remaining if not _is_clearly_lower(returns[index], best_returns)]
        if len(remaining) == 1 or step_count >= STEP_BUDGET:
            break
    return TrialResult(returns, remaining)


def _is_clearly_lower(returns: list[float], best_returns: list[float]) -> bool:
    """Test the paired differences, with the first-order correction of Student's t for a small sample."""
    differences = np.subtract(best_returns, returns)
    threshold = MIN_STANDARD_ERRORS * (1 + (MIN_STANDARD_ERRORS**2 + 1) / (4 * (len(differences) - 1)))
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    margin = max(threshold * standard_error, MIN_RELATIVE_DIFFERENCE * abs(np.mean(best_returns)))
    return bool(differences.mean() > margin)
