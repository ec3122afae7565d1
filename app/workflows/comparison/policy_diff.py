"""Policy diff: the outputs of several agents, averaged over a selection of recorded states."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.catalog import Environment, build_short_titles
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.analysis.diagnosis.export_agreement import ExportAgreement
from rlvisitor.analysis.diagnosis.policy_diff import PolicyDiff, PolicySummary, describe_largest_change
from rlvisitor.app.workflows.common.agent_compatibility import (
    get_evaluation_error,
    get_no_comparable_agents_error,
    list_compatible_episodes,
    validate_comparable_agents,
)
from rlvisitor.app.workflows.comparison.export_agreement import compare_exports
from rlvisitor.app.workflows.diagnostics.policy_outputs import evaluate_policies, read_policy_diff
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.store import Store


class PolicyDiffResult(FrozenModel):
    states: int
    """The number of selected states on which the agents were evaluated."""
    disagreement: float
    """The mean pairwise action distance over those states, from 0 to 1."""
    stances: list[PolicySummary]
    """One summary per agent."""
    sentence: str
    """Whether each export agrees, and the largest change between consecutive agents of a run."""
    conditions: dict[str, int]
    """The number of states from each condition, by its name."""
    left_out: dict[str, str] = Field(default_factory=dict)
    """The reason why each other agent of the environment was not evaluated, by agent id."""
    exports: list[ExportAgreement] = Field(default_factory=list)
    """For each ONNX export among the agents, whether it agrees with its checkpoint."""


def compute_policy_diff(
    workspace_cache: WorkspaceCache,
    environment: Environment,
    agent_ids: Sequence[str],
    embedding_name: str,
    query: SelectionQuery,
    progress: Progress,
    condition_name: str | None = None,
) -> PolicyDiffResult:
    """Evaluate agents on the recorded states of `environment`, and summarise those that `query` selects.

    If `agent_ids` is empty, the largest group of compatible agents is used. `embedding_name` is the embedding
    that a spatial selection in `query` refers to. `condition_name` restricts the states to one condition.
    """
    store = workspace_cache.store
    embedded_steps = workspace_cache.get_embedded_steps(environment, embedding_name)
    if agent_ids:
        agents = [workspace_cache.get_catalog().get_agent(agent_id) for agent_id in dict.fromkeys(agent_ids)]
        if len(agents) < 2:
            raise VisitorError(
                "A policy diff needs at least 2 different agents, got 1. Give none to use all."
            )
    else:
        agents = list(embedded_steps.comparable_agents)
        if len(agents) < 2:
            raise VisitorError(get_no_comparable_agents_error(store, environment))
    validate_comparable_agents(store, agents)
    for token in query.focus:
        if token.startswith("label:") and not embedded_steps.table.find_category(token):
            raise VisitorError(
                f"No step of {environment.title} has the label {token.removeprefix('label:')!r}."
            )
    embedded_steps.validate_query(query)
    rows = embedded_steps.select(query).highlighted_or_visible
    if condition_name:
        conditions = embedded_steps.table.get_categories(CONDITION)
        if condition_name not in conditions.keys:
            raise VisitorError(
                f"{environment.title} has no condition {condition_name!r}. "
                f"Its conditions: {', '.join(map(repr, conditions.keys))}."
            )
        rows = rows & conditions.get_row_mask([conditions.keys.index(condition_name)])
    episodes = list_compatible_episodes(store, environment, agents)
    evaluate_policies(store, environment, agents, episodes, progress, workspace_cache.trust)
    policy_diff = read_policy_diff(store, environment, embedded_steps.table, agents)
    result = summarise_policy_diff(store, policy_diff, rows)
    if agent_ids:
        return result
    errors_by_agent = {
        agent.id: error
        for agent in environment.agents
        if (error := get_evaluation_error(store, agents[0], agent))
    }
    return result.model_copy(update={"left_out": errors_by_agent})


def summarise_policy_diff(store: Store, policy_diff: PolicyDiff | None, rows: Mask) -> PolicyDiffResult:
    """Average `policy_diff` over `rows` of the step table.

    Raises:
        VisitorError: If `policy_diff` is None, or none of `rows` was evaluated.
    """
    if policy_diff is None or not (summaries := policy_diff.summarise_policies(rows)):
        raise VisitorError("The agents cannot be evaluated on any of the selected steps.")
    sentence = describe_largest_change(
        summaries, build_short_titles(policy_diff.agents), policy_diff.action_spec
    )
    exports = compare_exports(store, policy_diff, rows)
    verdicts = [export.sentence for export in exports]
    # Of a checkpoint and its export alone, the verdict says everything.
    sentence = " ".join(verdicts if exports and len(summaries) == 2 else [*verdicts, sentence])
    conditions = policy_diff.table.get_categories(CONDITION)
    state_counts = np.bincount(conditions.codes[rows & policy_diff.evaluated_mask])
    if len(codes := np.flatnonzero(state_counts)) > 1:
        sources = "; ".join(f"{conditions.labels[code]} ({state_counts[code]:,})" for code in codes)
        sentence += f" The states are from {len(codes)} conditions: {sources}."
    if matches := [item for item in summaries if item.recorded_agreement is not None]:
        best = max(reversed(matches), key=lambda summary: summary.recorded_agreement or 0)
        sentence += (
            f" {build_short_titles(policy_diff.agents)[best.agent]} matches the most recorded actions: "
            f"{best.recorded_agreement:.1%}."
        )
    return PolicyDiffResult(
        states=int(state_counts.sum()),
        disagreement=np.nanmean(policy_diff.disagreement[rows]),
        stances=summaries,
        sentence=sentence,
        exports=exports,
        conditions={conditions.keys[code]: int(state_counts[code]) for code in codes},
    )
