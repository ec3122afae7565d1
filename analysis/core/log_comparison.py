"""The comparison of an agent's recorded returns with its run's logs, in the condition of the logs."""

import re
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import ACTION_SELECTION_NAMES, Condition, format_env_args
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.analysis.core.specs import AgentSpec

# A gap exceeds this fraction of the logged return, its standard deviation, and this many standard errors.
GAP_FRACTION = 0.1
GAP_STANDARD_ERRORS = 3
# It is no gap either, if every logged episode would be that extreme with at least this probability.
CHANCE_PROBABILITY = 0.01
# Action selection alone may explain a gap of up to this fraction, or this many logged standard deviations.
ACTION_SELECTION_FRACTION = 0.5
ACTION_SELECTION_STDS = 2
# Their policies have no action distribution, so `--sample` does not change their episodes.
DETERMINISTIC_ALGORITHMS = ("TD3", "DDPG", "ARS")
LOADING_ADVICE = "Check the environment's arguments, the wrappers and the VecNormalize statistics."
POLICY_FILE_ADVICE = (
    "Check the environment, its wrappers, and the network's settings in the agent's pipeline."
)
SAMPLING_ADVICE = "Record with --sample to compare in the same condition."


class LogComparison(NamedTuple):
    """The result of comparing one condition's mean return with the logged return."""

    has_gap: bool
    """Whether the recorded and logged returns differ enough to suggest a loading error."""
    message: str
    group: ConditionGroup | None = None
    """The episodes whose mean return `message` states."""
    is_same_condition: bool = False
    """Whether `group` was played as the logged episodes were."""


class _Differences(NamedTuple):
    """The phrases that say how a condition differs from that of the logs. Each is empty if it does not."""

    step_cap: str
    env_args: str
    action_selection: str


def compare_with_log(spec: AgentSpec, groups: Sequence[ConditionGroup]) -> LogComparison | None:
    """Compare `spec.logged` with the one of `groups` whose condition is nearest to that of the logs.

    Perturbed conditions are never compared.
    Only the same condition can have a gap. The exception is a saved checkpoint whose deterministic return is
    further below its sampled training episodes than action selection plausibly explains.

    Returns:
        None if the run has no logs.
    """
    if (logged := spec.logged) is None:
        return None
    candidates = [
        (_find_differences(spec, logged, group), group, mean)
        for group in groups
        if (mean := group.mean_return) is not None
        and not (group.condition.is_interrupted or group.condition.perturbation)
    ]
    if not candidates:
        return LogComparison(False, f"The run logged {logged.description}.")
    differences, group, mean = min(candidates, key=lambda candidate: [*map(bool, candidate[0])])
    prefix = f"The mean return{f' ({group.name})' if len(groups) > 1 else ''} is {format_number(mean)}"
    tolerance = compute_log_tolerance(logged, len(group.returns))
    if not any(differences):
        has_gap, verdict = _judge_same_condition(
            logged, mean, tolerance, POLICY_FILE_ADVICE if spec.kind == "module" else LOADING_ADVICE
        )
        if has_gap and _is_possible_by_chance(logged, group.returns, is_below=mean < logged.low):
            has_gap, verdict = False, f"and the episodes vary enough to explain the {logged.description}."
        return LogComparison(has_gap, f"{prefix}, {verdict}", group, is_same_condition=True)
    lacks_only_sampling = logged.is_from_training and not (differences.step_cap or differences.env_args)
    plausible_gap = max(
        tolerance, ACTION_SELECTION_FRACTION * abs(logged.low), ACTION_SELECTION_STDS * logged.deviation
    )
    if lacks_only_sampling and _is_saved_checkpoint(spec) and logged.low - mean > plausible_gap:
        message = (
            f"{prefix}, well below the {logged.description}, which sampled their actions. Either the policy "
            "depends on sampling, or its VecNormalize statistics, a wrapper or an environment argument is "
            "missing or wrong. Record with --sample to tell which."
        )
        return LogComparison(True, message, group)
    message = (
        f"{prefix}, and the run logged {logged.description}. The conditions "
        f"{'may differ' if _differs_only_in_unknown_arguments(logged, differences) else 'differ'}: "
        f"{'; '.join(filter(None, differences))}."
    )
    if lacks_only_sampling and mean < logged.low - tolerance:
        message += f" {SAMPLING_ADVICE}"
    return LogComparison(False, message, group)


def _find_differences(spec: AgentSpec, logged: LoggedReturn, group: ConditionGroup) -> _Differences:
    condition = group.condition
    step_cap = f"these episodes were cut off at {condition.step_cap:,} steps" if group.is_cut_off else ""
    # Training samples its actions. RL Zoo evaluates as `record` does without options.
    is_logged_greedy = not logged.is_from_training and spec.is_greedy_by_default
    action_selection = ""
    if condition.greedy not in (is_logged_greedy, None) and spec.algorithm not in DETERMINISTIC_ALGORITHMS:
        action_selection = (
            f"actions were {ACTION_SELECTION_NAMES[condition.greedy]} here, and "
            f"{ACTION_SELECTION_NAMES[is_logged_greedy]} in the logs"
        )
    return _Differences(step_cap, _describe_argument_difference(logged, condition), action_selection)


def _describe_argument_difference(logged: LoggedReturn, condition: Condition) -> str:
    """If the logs' arguments are unknown, only a condition without arguments is assumed to match them."""
    recorded_parts = condition.argument_parts
    logged_parts = format_env_args(logged.env_args or {})
    recorded_text = ", ".join(part for part in recorded_parts if part not in logged_parts)
    logged_text = ", ".join(part for part in logged_parts if part not in recorded_parts)
    if not (recorded_text or logged_text):
        return ""
    if logged.env_args is None:
        return f"the logs do not say whether they had {recorded_text}"
    if recorded_text and logged_text:
        return f"these episodes had {recorded_text}, and the logged ones {logged_text}"
    return f"only {'these' if recorded_text else 'the logged'} episodes had {recorded_text or logged_text}"


def _differs_only_in_unknown_arguments(logged: LoggedReturn, differences: _Differences) -> bool:
    return logged.env_args is None and not (differences.step_cap or differences.action_selection)


def compute_log_tolerance(logged: LoggedReturn, episode_count: int) -> float:
    """Return the largest difference from `logged` that is no gap, for a mean of `episode_count` returns."""
    # Use the logged standard deviation: that of a wrongly loaded agent can be large enough to hide any gap.
    standard_error = logged.deviation * sqrt(1 / episode_count + 1 / logged.episodes)
    return max(
        GAP_FRACTION * max(abs(logged.low), abs(logged.high)),
        logged.deviation,
        GAP_STANDARD_ERRORS * standard_error,
    )


def _is_possible_by_chance(logged: LoggedReturn, returns: Sequence[float], is_below: bool) -> bool:
    """Return whether a few episodes like `returns` could have the logged mean.

    The standard deviation of so few episodes, such as three that all reach a cap, understates the true one.
    """
    extreme_count = sum(value >= logged.low if is_below else value <= logged.high for value in returns)
    # Laplace's rule of succession.
    probability = (extreme_count + 1) / (len(returns) + 2)
    return extreme_count > 0 and probability**logged.episodes >= CHANCE_PROBABILITY


def _judge_same_condition(
    logged: LoggedReturn, mean: float, tolerance: float, advice: str
) -> tuple[bool, str]:
    """Return whether `mean` has a gap to `logged`, and the clause that says so."""
    if mean < logged.low - tolerance:
        return True, f"well below the {logged.description}. {advice}"
    if mean <= logged.high + tolerance:
        return False, f"which agrees with the {logged.description}."
    if logged.may_be_beaten:
        return False, f"well above the {logged.description}. The policy may have improved since."
    return True, f"well above the {logged.description}. Check that this is the training environment."


def _is_saved_checkpoint(spec: AgentSpec) -> bool:
    """Return False for a model from the caller's process, whose `source` is empty or a UUID.

    Such a model was verified against its own `predict`, with its own statistics.
    """
    return not re.fullmatch(r"([0-9a-f]{32})?", spec.source)
