"""The registry of diagnostic checks, and the function that runs them on a step table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlvisitor.analysis.annotation.label_masks import build_span_mask, convert_masks_to_categories
from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.steps import Categories, EpisodeSteps, StepTable
from rlvisitor.analysis.diagnosis import (
    action_checks,
    critic_checks,
    failure_checks,
    regression_checks,
    return_checks,
    stall_checks,
)
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_KINDS
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, Finding, group_step_ranges
from rlvisitor.analysis.diagnosis.reward_profile import RewardProfile


class Check(NamedTuple):
    """One kind of finding, and the function that detects it."""

    title: str
    run: Callable[[CheckInput], CheckResult | None]
    weight: float
    """The maximum severity of its findings."""
    subject: Literal["performance", "style", "critic"]
    """What it judges: how well the agent does, how it acts, or its value estimates."""
    curve: str = ""
    """The step table column that a finding's link plots in the reward view."""


# The weights put any failure that is not superseded above any finding on style or the critic.
CHECKS = {
    "below-logs": Check("Below training logs", return_checks.check_logged_return, 1.0, "performance"),
    "regression": Check("Regression", regression_checks.check_regression, 0.95, "performance"),
    "failure": Check("Before a failure", failure_checks.check_failures, 0.88, "performance", "value"),
    "stall": Check("Stall", stall_checks.check_stalls, 0.5, "style"),
    "collapsed": Check("Policy collapse", action_checks.check_action_collapse, 0.45, "style"),
    "outlier": Check("Outlier episode", return_checks.check_return_outliers, 0.44, "style"),
    "dithering": Check("Dithering", action_checks.check_dithering, 0.38, "style"),
    "saturated": Check("Saturated actions", action_checks.check_action_saturation, 0.34, "style"),
    "biased-critic": Check("Value bias", critic_checks.check_value_bias, 0.32, "critic", "value_error"),
    "value-surprise": Check("Large TD error", critic_checks.check_td_errors, 0.3, "critic", "value"),
}
# A finding matters less if a later checkpoint of the same run is better,
SUPERSEDED_SEVERITY_FACTOR = 0.5
# if it is not in the agent's default condition,
OTHER_CONDITION_SEVERITY_FACTOR = 0.85
# or if it is on the critic of an agent that always succeeds.
HARMLESS_CRITIC_SEVERITY_FACTOR = 0.5
# A step cap below this, or below the length of another episode, shows only the start of an episode.
MIN_REPRESENTATIVE_STEP_CAP = 200


def run_checks(
    table: StepTable,
    read_states: Callable[[str, Array], Array],
    read_actions: Callable[[str], Array],
    perturbed_condition: str | None = None,
) -> list[Finding]:
    """Run every check on every agent and unperturbed condition of `table`.

    Args:
        table: The steps of all agents of one environment.
        read_states: Maps an episode id and step indices to one flattened state per step.
        read_actions: Maps an episode id to its actions. Used if `table` has no action column.
        perturbed_condition: The name of a perturbed condition to check instead.

    Returns:
        At most one finding per kind, agent and condition, by decreasing severity.
    """
    episodes_by_arguments: dict[tuple[str, ...], list[EpisodeSteps]] = defaultdict(list)
    episodes_by_group: dict[tuple[str, str], list[EpisodeSteps]] = defaultdict(list)
    for episode in table.episodes:
        condition = episode.condition
        if (condition.name if condition.perturbation else None) == perturbed_condition:
            episodes_by_arguments[condition.environment_parts].append(episode)
            episodes_by_group[episode.agent.id, condition.name].append(episode)
    # Environment arguments can change the reward function and the length of an episode.
    tables = {
        arguments: table if len(episodes) == len(table.episodes) else StepTable(episodes)
        for arguments, episodes in episodes_by_arguments.items()
    }
    profiles = {arguments: RewardProfile.from_step_table(subtable) for arguments, subtable in tables.items()}
    agents_by_run: dict[str, list[AgentEntry]] = defaultdict(list)
    for agent in table.agents:
        agents_by_run[agent.spec.run].append(agent)
    findings: list[Finding] = []
    for agent in table.agents:
        for group in agent.conditions:
            episodes, arguments = episodes_by_group[agent.id, group.name], group.condition.environment_parts
            if not episodes or group.condition.is_interrupted or agent.spec.is_off_policy:
                continue
            check_input = CheckInput(
                agent,
                group,
                episodes,
                agents_by_run[agent.spec.run],
                profiles[arguments],
                read_states,
                read_actions,
            )
            has_short_cap = group.is_cut_off and (group.condition.step_cap or 0) < max(
                MIN_REPRESENTATIVE_STEP_CAP, int(tables[arguments].lengths.max())
            )
            findings += _check_condition(check_input, ["failure"] if has_short_cap else CHECKS)
    return sorted(findings, key=lambda finding: -finding.severity)


def drop_repeated_findings(findings: Sequence[Finding], agents: Iterable[AgentEntry]) -> list[Finding]:
    """Keep each finding only in the first of its agent's conditions that has it.

    A finding on performance is repeated only by a condition that differs in nothing but the step cap.
    """
    found_keys = {(finding.agent, finding.condition, finding.kind) for finding in findings}
    first_keys: dict[object, tuple[str, str, str]] = {}
    for agent in agents:
        for group in agent.conditions:
            for kind, check in CHECKS.items():
                if (key := (agent.id, group.name, kind)) in found_keys:
                    scope = group.condition.uncapped if check.subject == "performance" else None
                    first_keys.setdefault((agent.id, scope, kind), key)
    kept_keys = set(first_keys.values())
    return [finding for finding in findings if (finding.agent, finding.condition, finding.kind) in kept_keys]


def build_finding_categories(table: StepTable, findings: Iterable[Finding]) -> Categories:
    """Categorise the rows of `table` by kind of finding. Where two kinds overlap, the rarer one is used."""
    masks: dict[str, Mask] = {}
    for finding in findings:
        masks[finding.kind] = build_span_mask(table, finding.steps, masks.get(finding.kind))
    masks_by_frequency = dict(sorted(masks.items(), key=lambda item: -item[1].sum()))
    categories = convert_masks_to_categories(masks_by_frequency, len(table))
    labels = ("none", *((CHECKS.get(kind) or CAUSE_KINDS[kind]).title for kind in categories.keys[1:]))
    return Categories(categories.codes, categories.keys, labels, categories.masks)


def _check_condition(check_input: CheckInput, kinds: Iterable[str]) -> Iterator[Finding]:
    for kind in kinds:
        check = CHECKS[kind]
        if check.subject == "style" and check_input.always_succeeds:
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            result = check.run(check_input)
        if result is None:
            continue
        severity = check.weight * (0.6 + 0.4 * result.extent) * result.severity_factor
        if check_input.is_superseded:
            severity *= SUPERSEDED_SEVERITY_FACTOR
        if check_input.group is not check_input.agent.default_group:
            severity *= OTHER_CONDITION_SEVERITY_FACTOR
        if check.subject == "critic" and check_input.always_succeeds:
            severity *= HARMLESS_CRITIC_SEVERITY_FACTOR
            result = result._replace(evidence=f"{result.evidence} Every episode succeeds regardless.")
        yield _build_finding(kind, check_input, round(severity, 3), result)


def _build_finding(kind: str, check_input: CheckInput, severity: float, result: CheckResult) -> Finding:
    worst_range = result.step_ranges[0]
    return Finding(
        kind=kind,
        title=result.title or CHECKS[kind].title,
        agent=check_input.agent.id,
        condition=check_input.group.name,
        episode=worst_range.episode,
        start=worst_range.start,
        end=worst_range.end,
        severity=severity,
        sentence=result.summary,
        evidence=result.evidence,
        advice=result.advice,
        other=result.baseline_agent_id,
        steps=group_step_ranges(result.step_ranges),
    )
