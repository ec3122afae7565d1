"""The check that guards against a finding, with a threshold between the fault and its absence."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlvisitor.analysis.checks.spec import DEFAULT_EPISODES, FINDING_KINDS
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.perturbation import NO_PERTURBATION
from rlvisitor.analysis.diagnosis.finding import Finding

MIN_SUCCESS_RATE = 0.9
# A smaller change of the success rate is judged by the return.
MIN_SUCCESS_CHANGE = 0.2
# A check on rare failures plays enough seeds to expect this many, and allows a third of them.
EXPECTED_FAILURE_COUNT = 12
MAX_SUGGESTED_EPISODES = 1000

Fields = dict[str, Any]
"""Keys of a `CheckSpec`."""


def find_midpoint(first: float, second: float) -> float:
    """Return a round number near the middle of two values, strictly between them if they differ."""
    if first == second:
        return float(first)
    return float(round((first + second) / 2, 1 - math.floor(math.log10(abs(first - second)))))


def remove_example_mark(condition: Condition) -> Condition:
    """Return the condition that a diagnosis's example episode was selected from."""
    if not (perturbation := condition.perturbation):
        return condition
    if perturbation.name == NO_PERTURBATION and not perturbation.setting:
        return replace(condition, perturbation=None)
    return replace(condition, perturbation=perturbation.model_copy(update={"is_example": False}))


def suggest_fields(finding: Finding, agent: AgentEntry, other: AgentEntry | None, has_lives: bool) -> Fields:
    """Return the metric, thresholds and condition of a check that `agent` fails because of `finding`.

    Args:
        other: The checkpoint that the finding compares `agent` with, if any.
        has_lives: Whether the episodes of `agent` have the column `LIFE_LOST`.

    Raises:
        VisitorError: If the episodes that a threshold would be taken from were deleted.
    """
    shown_group = agent.find_group(finding.condition)
    condition = remove_example_mark((shown_group or agent.default_group).condition)
    measurements: Mapping[str, Any] = finding.cause.measurements if finding.cause else {}
    if finding.kind == "perturbation-sensitivity" and measurements:
        return _suggest_perturbation(finding, agent, replace(condition, perturbation=None), measurements)
    fields = _select_condition(agent, condition)
    if finding.kind in FINDING_KINDS:
        return fields | {"finding": finding.kind, "max": 0.0}
    gain = measurements["return"] - measurements["baseline_return"] if "return" in measurements else 0
    if gain < 0:
        threshold = find_midpoint(measurements["return"], measurements["baseline_return"])
        return fields | {"metric": "mean_return", "min": threshold, "episodes": DEFAULT_EPISODES}
    group = _get_group(agent, condition)
    other_group = other and (other.find_group(condition.name) or other.default_group)
    match finding.kind:
        case "start-state-failure" if measurements:
            return fields | _suggest_start_state(group, shown_group or group, measurements["failure_rate"])
        case "outlier":
            return fields | _suggest_outlier(finding, group)
        case "regression" if other_group:
            return fields | _suggest_drop(group, other_group)
        case "failure":
            return fields | _suggest_failure(finding, group, has_lives)
        case "reward-hacking" if _is_often_unsuccessful(group):
            return fields | {"metric": "success_rate", "min": MIN_SUCCESS_RATE}
        case "reward-hacking" if finding.cause and measurements.get("term_return", 0) > 0:
            return fields | {"term": finding.cause.name, "max": find_midpoint(0, measurements["term_return"])}
    mean = group.mean_return or 0.0
    targets = (
        mean + gain,
        agent.spec.logged.low if agent.spec.logged else None,
        other_group.mean_return if other_group else None,
        mean + (abs(mean) or 1),
    )
    target = next(value for value in targets if value is not None and value > mean)
    return fields | {"metric": "mean_return", "min": find_midpoint(mean, target)}


def _is_often_unsuccessful(group: ConditionGroup) -> bool:
    return group.success_rate is not None and group.success_rate < MIN_SUCCESS_RATE


def _get_group(agent: AgentEntry, condition: Condition) -> ConditionGroup:
    if (group := agent.find_group(condition.name)) is None:
        raise VisitorError(
            f"{agent.title} has no episodes in the condition {condition.name!r} to take a threshold from. "
            "Record some first."
        )
    return group


def _select_condition(agent: AgentEntry, condition: Condition) -> Fields:
    return {} if condition == agent.default_group.condition else {"condition": condition.name}


def _suggest_perturbation(
    finding: Finding, agent: AgentEntry, condition: Condition, measurements: Mapping[str, Any]
) -> Fields:
    assert finding.cause
    group, own_arguments = _get_group(agent, condition), agent.spec.env.arguments
    env_args = {name: value for name, value in condition.env_args.items() if own_arguments.get(name) != value}
    fields = {
        "perturbation": finding.cause.name,
        "strength": measurements["strength"],
        "greedy": None if condition.greedy == agent.spec.is_greedy_by_default else condition.greedy,
        "env_args": env_args or None,
    }
    success_loss = -(measurements["success_change"] or 0)
    if group.success_rate and success_loss >= MIN_SUCCESS_CHANGE:
        threshold = find_midpoint(max(0, group.success_rate - success_loss), group.success_rate)
        return fields | {"metric": "success_rate", "min": threshold}
    mean = group.mean_return or 0.0
    return fields | {
        "metric": "mean_return",
        "min": find_midpoint(mean + measurements["return_change"], mean),
    }


def _suggest_failure(finding: Finding, group: ConditionGroup, has_lives: bool) -> Fields:
    # A game with lives always ends by losing them, which the reward heuristic calls a failure.
    if _is_often_unsuccessful(group) and not (has_lives and "reward" in group.outcomes.sources):
        return {"metric": "success_rate", "min": MIN_SUCCESS_RATE}
    # The finding has one range before each lost life or unsuccessful ending.
    count = sum(map(len, finding.steps.values()))
    if has_lives:
        return {"query": f"{LIFE_LOST} == 1", "max": find_midpoint(0, count / group.step_count)}
    # Some outcomes are unknown, as under a step cap, so there is no success rate.
    is_terminal = any(info.terminated for info in group.episodes if info.id in finding.steps)
    return {
        "metric": "episode_fraction",
        "query": "terminated" if is_terminal else "truncated",
        "max": round(1 - MIN_SUCCESS_RATE, 6),
    }


def _suggest_start_state(group: ConditionGroup, examples: ConditionGroup, failure_rate: float) -> Fields:
    failure_rate = max(failure_rate, 1 / MAX_SUGGESTED_EPISODES)
    episode_count = 10 * math.ceil(EXPECTED_FAILURE_COUNT / failure_rate / 10)
    allowed_rate = find_midpoint(0, 2 * failure_rate / 3)
    fields = {"episodes": min(max(episode_count, DEFAULT_EPISODES), MAX_SUGGESTED_EPISODES)}
    if group.outcomes.is_known and examples.success_rate != 1:
        return fields | {"metric": "success_rate", "min": round(1 - allowed_rate, 6)}
    threshold = find_midpoint(min(examples.returns), max(group.returns))
    return fields | _count_low_returns(threshold, allowed_rate)


def _suggest_outlier(finding: Finding, group: ConditionGroup) -> Fields:
    best_outlier = max(info.total_reward or 0 for info in group.episodes if info.id in finding.steps)
    return _count_low_returns(find_midpoint(best_outlier, statistics.median(group.returns)), 0.0)


def _count_low_returns(threshold: float, allowed_rate: float) -> Fields:
    query = f"steps_to_end == 0 and cumulative_reward < {threshold:.10g}"
    return {"metric": "episode_fraction", "query": query, "max": allowed_rate}


def _suggest_drop(group: ConditionGroup, best_group: ConditionGroup) -> Fields:
    rate, best_rate = group.success_rate, best_group.success_rate
    if rate is not None and best_rate is not None and best_rate - rate >= MIN_SUCCESS_CHANGE:
        return {"metric": "success_rate", "max_drop": find_midpoint(0, best_rate - rate)}
    drop = (best_group.mean_return or 0) - (group.mean_return or 0)
    return {"metric": "mean_return", "max_drop": find_midpoint(0, max(drop, 0))}
