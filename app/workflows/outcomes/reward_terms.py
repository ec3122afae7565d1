"""The reward terms of an agent, or of an environment's agents, per checkpoint and per episode."""

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.outcomes.reward_term_totals import (
    RewardTermTotals,
    compute_term_totals,
    list_agents_with_terms,
)
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.derived.step_table import read_step_table


def list_run_agents(catalog: Catalog, agent_id: str) -> list[AgentEntry]:
    """Return the checkpoints of an agent's run, from all of which its reward decomposition is computed."""
    run = catalog.get_agent(agent_id).spec.run
    return [agent for agent in catalog.get_agent_environment(agent_id).agents if agent.spec.run == run]


def load_term_totals(
    workspace_cache: WorkspaceCache, agent_id: str | None, env: str | None, condition_name: str | None
) -> RewardTermTotals:
    """Return the totals of the agent `agent_id` or, if it is None, of every agent of `env`.

    Raises:
        VisitorError: If the agent, environment or condition is unknown, or the agent is not in `env`.
    """
    catalog = workspace_cache.get_catalog()
    if agent_id is None:
        agents = [*workspace_cache.get_environment(env).agents]
    else:
        agent, environment = catalog.get_agent(agent_id), catalog.get_agent_environment(agent_id)
        if env and catalog.get_environment(env) is not environment:
            raise VisitorError(f"{agent.title} is an agent of {environment.title}, but env is {env!r}.")
        agents = list_run_agents(catalog, agent_id)
    table = read_step_table(workspace_cache.store, agents)
    selected_agents = [other for other in list_agents_with_terms(table) if agent_id in (None, other.id)]
    return compute_term_totals(table, selected_agents, condition_name)
