"""The findings of an environment, cached until its agents, episodes or their outcomes change."""

from collections.abc import Callable, Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.diagnosis.checks import CHECKS, drop_repeated_findings, run_checks
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.workflows.diagnostics.causes import list_causes
from rlvisitor.cache.derived.findings import FindingCache
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store

# Increment this when a check or the text of its findings changes.
METHOD_VERSION = 5


def list_findings(
    store: Store, environments: Sequence[Environment], condition_name: str | None = None
) -> list[Finding]:
    """Return the findings of all `environments`: causes first, then by decreasing severity.

    Raises:
        VisitorError: If `condition_name` is given, and none of their agents has that condition.
    """
    names = dict.fromkeys(
        condition.name for environment in environments for condition in environment.conditions
    )
    if condition_name and condition_name not in names:
        raise VisitorError(
            f"No agent has the condition {condition_name!r}. "
            f"Available conditions: {', '.join(map(repr, names)) or 'none'}."
        )
    findings = (
        finding
        for environment in environments
        for finding in get_findings(store, environment, condition_name=condition_name)
    )
    return sorted(findings, key=lambda finding: (finding.cause is None, -finding.severity))


def get_findings(
    store: Store,
    environment: Environment,
    get_table: Callable[[], StepTable] | None = None,
    condition_name: str | None = None,
) -> list[Finding]:
    """Return the stored causes, then the findings of the checks, each by decreasing severity.

    The checks run on a cache miss.

    Args:
        get_table: Returns the environment's step table. Pass it to reuse a table that is already in memory.
        condition_name: Selects all findings of one condition. By default, those of every unperturbed
            condition are returned, without the ones that repeat a finding of another.
    """
    causes = list_causes(store, environment, condition_name)
    findings = _get_check_findings(store, environment, get_table, condition_name)
    return [*causes, *(_refer_to_cause(finding, causes) for finding in findings)]


def _refer_to_cause(finding: Finding, causes: Sequence[Finding]) -> Finding:
    """Replace the generic advice on poor performance if a diagnosis has named a cause for that agent."""
    # A perturbation does not explain unperturbed episodes.
    agent_causes = (
        item for item in causes if item.agent == finding.agent and item.kind != "perturbation-sensitivity"
    )
    if CHECKS[finding.kind].subject == "performance" and (cause := next(agent_causes, None)) and cause.cause:
        cause_text = f"{cause.title.lower()}: {cause.cause.name}"
        advice = f"First fix the diagnosed cause ({cause_text}), which may explain this."
        return finding.model_copy(update={"advice": advice})
    return finding


def _get_check_findings(
    store: Store,
    environment: Environment,
    get_table: Callable[[], StepTable] | None,
    condition_name: str | None,
) -> list[Finding]:
    if any(
        condition.perturbation and condition.name == condition_name for condition in environment.conditions
    ):
        return compute_findings(store, environment, get_table, condition_name)
    findings = _get_all_findings(store, environment, get_table)
    if condition_name:
        return [finding for finding in findings if finding.condition == condition_name]
    return drop_repeated_findings(findings, environment.agents)


def _get_all_findings(
    store: Store, environment: Environment, get_table: Callable[[], StepTable] | None
) -> list[Finding]:
    cache = FindingCache(store, environment.key)
    input_hash = _hash_inputs(environment)
    if (findings := cache.read(input_hash)) is None:
        findings = compute_findings(store, environment, get_table)
        cache.write(input_hash, findings)
    return findings


def compute_findings(
    store: Store,
    environment: Environment,
    get_table: Callable[[], StepTable] | None,
    perturbed_condition: str | None = None,
) -> list[Finding]:
    def read_states(episode_id: str, steps: Array) -> Array:
        parts = store.open_episode(episode_id).read_states(steps).values()
        return np.hstack([part.reshape(len(steps), -1) for part in parts])

    def read_actions(episode_id: str) -> Array:
        return store.open_episode(episode_id).actions

    table = get_table() if get_table else read_step_table(store, environment.agents, load_errors=[])
    return run_checks(table, read_states, read_actions, perturbed_condition) if len(table) else []


def _hash_inputs(environment: Environment) -> str:
    episodes = [
        (
            info.id,
            info.length,
            info.total_reward,
            agent.condition_by_episode[info.id].name,
            *agent.judgement_by_episode[info.id],
        )
        for agent in environment.agents
        for info in agent.episodes
        if not info.perturbation
    ]
    # An agent that is deleted and added again can have the same ids, but other logs or critic units.
    # Findings quote titles, which renaming changes.
    agents = [(agent.id, agent.added_at, agent.title) for agent in environment.agents]
    return make_id(f"v{METHOD_VERSION}", repr((agents, episodes)).encode())
