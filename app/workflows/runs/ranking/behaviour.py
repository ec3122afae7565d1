"""The comparison of two groups' behaviour, on the checkpoints that a ranking selects."""

from dataclasses import replace
from itertools import groupby

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.comparability import find_differences, format_differences
from rlvisitor.analysis.runs.behaviour.differences import BehaviourComparison, compare_behaviour
from rlvisitor.app.workflows.diagnostics.findings import compute_findings
from rlvisitor.app.workflows.runs.groups import get_group
from rlvisitor.app.workflows.runs.ranking.scores import EnvironmentScores
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store


def compare_group_behaviour(
    store: Store, scores: EnvironmentScores, names: tuple[str, str]
) -> BehaviourComparison | None:
    """Compare the groups `names`, or return None if one has no checkpoint with episodes.

    Raises:
        VisitorError: If a name is not among `scores.groups`, both are equal, or an episode is corrupt.
    """
    if names[0] == names[1]:
        raise VisitorError(f"Behaviour is compared between two different groups, got {names[0]!r} twice.")
    first_agents, second_agents = (_list_checkpoints(scores, name) for name in names)
    if not (first_agents and second_agents):
        return None
    agents = (*first_agents, *second_agents)
    table = read_step_table(store, agents)
    runs = [[*episodes] for _, episodes in groupby(table.episodes, lambda episode: episode.agent.id)]
    condition = agents[0].default_group.condition
    findings = compute_findings(
        store,
        replace(scores.environment, agents=agents),
        lambda: table,
        condition.name if condition.perturbation else None,
    )
    comparison = compare_behaviour(names, (runs[: len(first_agents)], runs[len(first_agents) :]), findings)
    if differences := find_differences(first_agents[0], second_agents[0]).condition:
        note = f"The conditions differ ({format_differences(differences)}), which may explain any difference."
        return comparison.model_copy(update={"notes": (note, *comparison.notes)})
    return comparison


def _list_checkpoints(scores: EnvironmentScores, group_name: str) -> list[AgentEntry]:
    runs = get_group(scores.groups, group_name).runs
    agents = (scores.checkpoints[run.id] for run in runs if run.id in scores.checkpoints)
    return [agent for agent in agents if not agent.spec.is_off_policy]
