"""Checks on returns: outliers, and a mean below the training logs."""

import numpy as np

from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.diagnosis.finding import (
    CheckInput,
    CheckResult,
    get_episode_range,
    list_ranges_by_return,
)

MIN_OUTLIER_CHECK_EPISODES = 5
OUTLIER_STDS = 5
MAX_OUTLIER_FRACTION = 0.25
# Converts a median absolute deviation to the standard deviation of a normal distribution.
MAD_TO_STD = 1.4826


def check_return_outliers(check_input: CheckInput) -> CheckResult | None:
    """Report the few episodes whose return is far below the agent's median."""
    episodes = [
        episode
        for episode in check_input.episodes
        if episode.info.total_reward is not None and not episode.info.capped
    ]
    if len(episodes) < MIN_OUTLIER_CHECK_EPISODES:
        return None
    returns = np.array([episode.info.total_reward for episode in episodes])
    median = float(np.median(returns))
    robust_std = MAD_TO_STD * float(np.median(np.abs(returns - median)))
    # A hard initial state can triple a negative return, as in Pendulum, with no fault in the policy.
    threshold = min(median - OUTLIER_STDS * robust_std, median / 2 if median > 0 else 4 * median)
    outliers = [episodes[index] for index in np.argsort(returns, kind="stable") if returns[index] < threshold]
    # Frequent low returns are not outliers, and neither is a loss where the return is only a win or a loss.
    if not 0 < len(outliers) <= MAX_OUTLIER_FRACTION * len(episodes) or set(returns) <= {-1, 0, 1}:
        return None
    if check_input.is_often_unsuccessful and all(
        episode.judgement.outcome in ("failure", "timeout") for episode in outliers
    ):
        # The failure finding covers them.
        return None
    worst_info = outliers[0].info
    return CheckResult(
        extent=len(outliers) / len(episodes),
        summary=f"The return is only {format_number(worst_info.total_reward)} in {worst_info.title}, against "
        f"a median of {format_number(median)}.",
        evidence=f"{len(outliers):,} of {format_count(len(episodes), 'episode')} below "
        f"{format_number(threshold)}; the robust standard deviation is {format_number(robust_std)}.",
        step_ranges=[get_episode_range(episode) for episode in outliers],
        advice=check_input.get_advice("outlier"),
    )


def check_logged_return(check_input: CheckInput) -> CheckResult | None:
    """Report a mean return that is well below the training logs, in the condition that matches them."""
    logged, comparison, group = (
        check_input.agent.spec.logged,
        check_input.agent.log_comparison,
        check_input.group,
    )
    if not (logged and comparison and comparison.has_gap and comparison.group is group):
        return None
    if (mean := group.mean_return) is None or mean >= logged.low:
        return None
    evidence = (
        f"{logged.description}, against {group.return_text} over "
        f"{format_count(len(group.returns), 'recorded episode')}."
    )
    pipeline_check = (
        "the environment arguments, the wrappers and the normalisation statistics on the agent's card"
    )
    if comparison.is_same_condition:
        advice = f"The checkpoint may not be loaded as it was trained. Check {pipeline_check}."
    else:
        evidence += " Training sampled its actions, and these episodes are deterministic."
        advice = (
            "Record with --sample. If the return then agrees with the logs, the policy depends on sampling. "
            f"If not, check {pipeline_check}."
        )
    return CheckResult(
        # A loading error would explain the other findings, so it ranks first whatever its size.
        extent=1,
        summary=f"The mean return is {format_number(mean)}, well below the training logs.",
        evidence=evidence,
        step_ranges=list_ranges_by_return(check_input.episodes),
        advice=advice,
    )
