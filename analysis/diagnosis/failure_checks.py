"""The check for failures, timeouts and lost lives."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.episode import VALUE
from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, StepRange

STEPS_BEFORE_FAILURE = 20
# Every Atari episode ends in lost lives, so they rank below the faults of style.
LIFE_LOSS_SEVERITY_FACTOR = 0.5


def check_failures(check_input: CheckInput) -> CheckResult | None:
    """Report frequent failures and timeouts, or else lost lives unless the checkpoint is superseded."""
    if check_input.is_often_unsuccessful:
        return _describe_outcomes(check_input)
    if not check_input.has_lives or check_input.is_superseded or check_input.always_succeeds:
        return None
    losses = [
        (episode, t)
        for episode in check_input.episodes
        for t in check_input.failure_steps[episode.info.id].tolist()
    ]
    if not losses:
        return None
    losses.sort(key=lambda loss: loss[1])
    interval = round(check_input.step_count / len(losses))
    return CheckResult(
        extent=0,
        summary=f"The agent loses a life every {format_count(interval, 'step')}.",
        evidence=f"{format_count(len(losses), 'failure')}, with up to {STEPS_BEFORE_FAILURE} steps before "
        f"each.{_describe_value_change(losses)}",
        step_ranges=[_get_preceding_range(episode, t) for episode, t in losses],
        advice=check_input.get_advice("failure"),
        severity_factor=LIFE_LOSS_SEVERITY_FACTOR,
    )


def _describe_outcomes(check_input: CheckInput) -> CheckResult:
    outcomes = check_input.group.outcomes
    episodes = sorted(check_input.unsuccessful_episodes, key=lambda episode: episode.info.length)
    failures = [episode for episode in episodes if episode.judgement.outcome == "failure"]
    timeouts = [episode for episode in episodes if episode.judgement.outcome == "timeout"]
    total_text = format_count(outcomes.episode_count, "episode")
    clauses = []
    if failures:
        clauses.append(f"fails in {len(failures):,} of {total_text}{_describe_timing(failures)}")
    if timeouts:
        clauses.append(f"times out in {len(timeouts):,}{'' if failures else f' of {total_text}'}")
    rates = [
        f"{name} rate {estimate_proportion(len(group), outcomes.episode_count).to_text(format_percent)}"
        for name, group in (("failure", failures), ("timeout", timeouts))
        if group
    ]
    evidence = f"{' and '.join(rates).capitalize()}, from {outcomes.source_text}."
    if check_input.group.is_cut_off:
        evidence += " Episodes that reached the step cap count as neither failures nor timeouts."
    elif unknown_count := outcomes.counts["unknown"]:
        evidence += f" The outcome of {format_count(unknown_count, 'other episode')} is unknown."
    endings = [(episode, episode.info.length - 1) for episode in (*failures, *timeouts)]
    return CheckResult(
        extent=len(episodes) / outcomes.episode_count,
        summary=f"The agent {', and '.join(clauses)}.",
        evidence=evidence + _describe_value_change(endings[: len(failures)]),
        step_ranges=[_get_preceding_range(episode, t) for episode, t in endings],
        advice=check_input.get_advice("failure" if len(failures) >= len(timeouts) else "stall"),
        title="" if failures else "Timeouts",
    )


def _get_preceding_range(episode: EpisodeSteps, t: int) -> StepRange:
    return StepRange(episode.info.id, max(0, t + 1 - STEPS_BEFORE_FAILURE), t + 1)


def _describe_timing(failures: Sequence[EpisodeSteps]) -> str:
    """Say when `failures` terminated. A success definition can also fail an episode that did not."""
    if not all(episode.info.terminated for episode in failures):
        return ""
    steps = [episode.info.length - 1 for episode in failures]
    if len(set(steps)) == 1:
        return f", at step {steps[0]:,}"
    if len(steps) == 2:
        return f", at steps {steps[0]:,} and {steps[1]:,}"
    return f", typically at step {np.median(steps):,.0f}"


def _describe_value_change(failures: Sequence[tuple[EpisodeSteps, int]]) -> str:
    values = [
        episode.stored_columns[VALUE][[_get_preceding_range(episode, t).start, t]]
        for episode, t in failures
        if VALUE in episode.stored_columns
    ]
    if not values:
        return ""
    first_value, last_value = np.mean(values, axis=0)
    return (
        f" In the {STEPS_BEFORE_FAILURE} steps before a failure, the mean value estimate goes from "
        f"{format_number(first_value)} to {format_number(last_value)}."
    )
