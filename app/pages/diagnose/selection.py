"""The agent that the Diagnose page displays."""

from typing import NamedTuple

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.app.workflows.diagnostics.causes import list_diagnoses
from rlvisitor.app.workflows.stress.planning import get_stress_test_error


class AgentSelection(NamedTuple):
    environment: Environment
    agent: AgentEntry
    diagnoses: dict[str, Diagnosis]
    """Those of the environment by agent id, the latest first."""


def select_agent(context: DashboardContext, state: DiagnoseState) -> AgentSelection | None:
    """Resolve the agent in `state`, or return None if the workspace has none.

    The default is the one with the latest diagnosis, else the last one that can be tested.
    """
    environments = context.workspace_cache.get_catalog().environments
    candidates = (
        [env for env in environments if any(agent.id == state.agent for agent in env.agents)]
        or [env for env in environments if state.env in (env.key, env.title)]
        or environments
    )
    if not candidates:
        return None
    environment, diagnoses = max(
        ((env, list_diagnoses(context.store, env)) for env in candidates),
        key=lambda pair: (pair[1][0].started_at if pair[1] else 0, pair[0].added_at),
    )
    agents_by_id = {agent.id: agent for agent in environment.agents}
    default_agent = (
        agents_by_id[diagnoses[0].agent]
        if diagnoses
        else (list_testable_agents(environment) or environment.agents)[-1]
    )
    return AgentSelection(
        environment,
        agents_by_id.get(state.agent, default_agent),
        {diagnosis.agent: diagnosis for diagnosis in diagnoses},
    )


def list_testable_agents(environment: Environment) -> list[AgentEntry]:
    return [agent for agent in environment.agents if get_stress_test_error(agent) is None]
