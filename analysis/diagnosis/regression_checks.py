"""The check for a drop in return or success rate since an earlier checkpoint, in the same condition."""

from collections.abc import Sequence
from math import exp, lgamma

import numpy as np

from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.labels import find_spans
from rlvisitor.analysis.core.success.outcome import OutcomeSummary
from rlvisitor.analysis.diagnosis.checkpoint_series import Checkpoint
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, list_ranges_by_return
from rlvisitor.analysis.diagnosis.return_statistics import compare_episode_returns

MIN_REGRESSION_EPISODES = 3
REGRESSION_FRACTION = 0.2
REGRESSION_P_VALUE = 0.02


def check_regression(check_input: CheckInput) -> CheckResult | None:
    """Report a checkpoint whose return or success rate is significantly below the best earlier one's."""
    return _check_return_drop(check_input) or _check_success_drop(check_input)


def _check_return_drop(check_input: CheckInput) -> CheckResult | None:
    group = check_input.group
    scores = [
        (checkpoint, mean)
        for checkpoint in check_input.checkpoints
        if (mean := checkpoint.group.mean_return) is not None
    ]
    if (drop := _find_drop(check_input, scores)) is None:
        return None
    best, min_drop = drop
    comparison = compare_episode_returns(best.group.episodes, group.episodes)
    # A permutation test on a few constant returns cannot reach `REGRESSION_P_VALUE`, however large the drop.
    is_constant = best.group.return_std == group.return_std == 0
    if (
        not comparison
        or comparison.episodes < MIN_REGRESSION_EPISODES
        or (comparison.p_value > REGRESSION_P_VALUE and not is_constant)
        or comparison.difference.value <= min_drop
    ):
        return None
    pairing = " on the same seeds" if comparison.paired else ""
    evidence = (
        f"The drop is {comparison.difference.to_text()}, over "
        f"{format_count(comparison.episodes, 'episode')}{pairing}."
    )
    best_rate, rate = best.group.success_rate, group.success_rate
    if best_rate is not None and rate is not None and best_rate != rate:
        evidence += f" The success rate went from {format_percent(best_rate)} to {format_percent(rate)}."
    return CheckResult(
        extent=min(1, REGRESSION_FRACTION * comparison.difference.value / min_drop),
        summary=f"The mean return has dropped since {best.agent.spec.name}: from "
        f"{format_number(best.group.mean_return)} to {format_number(group.mean_return)}.",
        evidence=evidence,
        step_ranges=list_ranges_by_return(check_input.episodes),
        advice=check_input.get_advice("regression"),
        baseline_agent_id=best.agent.id,
    )


def _check_success_drop(check_input: CheckInput) -> CheckResult | None:
    scores = [
        (checkpoint, rate)
        for checkpoint in check_input.checkpoints
        if (rate := checkpoint.group.success_rate) is not None
    ]
    if (drop := _find_drop(check_input, scores, scale=1)) is None:
        return None
    best = drop[0]
    before, after = best.group.outcomes, check_input.group.outcomes
    best_rate, rate = before.success_rate or 0, after.success_rate or 0
    # No result on three episodes reaches `REGRESSION_P_VALUE`, so a drop from all to none is also accepted.
    if min(before.episode_count, after.episode_count) < MIN_REGRESSION_EPISODES or (
        best_rate - rate < 1 and _compute_fisher_p_value(before, after) > REGRESSION_P_VALUE
    ):
        return None
    episodes = [episode for episode in check_input.episodes if episode.judgement.outcome != "success"]
    return CheckResult(
        extent=best_rate - rate,
        summary=f"The success rate has dropped since {best.agent.spec.name}: from "
        f"{format_percent(best_rate)} to {format_percent(rate)}.",
        evidence=f"{before.format_rate('success')} of {format_count(before.episode_count, 'episode')}, "
        f"against {after.format_rate('success')} of {after.episode_count:,}, from {after.source_text}.",
        step_ranges=list_ranges_by_return(episodes or check_input.episodes),
        advice=check_input.get_advice("regression"),
        baseline_agent_id=best.agent.id,
    )


def _find_drop(
    check_input: CheckInput, scores: Sequence[tuple[Checkpoint, float]], scale: float | None = None
) -> tuple[Checkpoint, float] | None:
    """Return the best earlier checkpoint and the minimum drop, if the agent's score has dropped by more.

    Among consecutive regressed checkpoints, only the worst and the last of the run count. The return breaks
    a tie for the worst.

    Args:
        scores: Each checkpoint that has a score, with that score, in training order.
        scale: The minimum drop is `REGRESSION_FRACTION` of it. By default, the larger of the best score's
            magnitude and the range of `scores`.
    """
    agent_ids = [checkpoint.agent.id for checkpoint, _ in scores]
    if check_input.agent.id not in agent_ids[1:]:
        return None
    values, index = np.array([score for _, score in scores]), agent_ids.index(check_input.agent.id)
    best_index = int(values[:index].argmax())
    min_drop = REGRESSION_FRACTION * (scale or max(abs(values[best_index]), np.ptp(values)))
    is_regressed = values[best_index] - values > min_drop
    is_regressed[:best_index] = False
    if not is_regressed[index]:
        return None
    start, end = next(span for span in find_spans(is_regressed) if span[0] <= index < span[1])
    worst_index = min(
        range(start, end), key=lambda other: (values[other], scores[other][0].group.mean_return or 0)
    )
    if index not in (worst_index, len(scores) - 1):
        return None
    return scores[best_index][0], float(min_drop)


def _compute_fisher_p_value(before: OutcomeSummary, after: OutcomeSummary) -> float:
    """Return the p-value of Fisher's one-sided exact test that `after` has the lower success rate."""

    def compute_log_binomial(size: int, count: int) -> float:
        return lgamma(size + 1) - lgamma(count + 1) - lgamma(size - count + 1)

    success_count = before.counts["success"] + after.counts["success"]
    log_total = compute_log_binomial(before.episode_count + after.episode_count, success_count)
    return sum(
        exp(
            compute_log_binomial(before.episode_count, count)
            + compute_log_binomial(after.episode_count, success_count - count)
            - log_total
        )
        for count in range(before.counts["success"], min(success_count, before.episode_count) + 1)
    )
