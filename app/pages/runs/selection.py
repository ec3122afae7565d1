"""The environment and the conditions that the Runs page displays."""

from collections.abc import Mapping, Sequence

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.runs.metrics import choose_run_conditions


def select_environment(context: DashboardContext, state: RunsState) -> Environment | None:
    """Return the environment in `state`, else the newest one, or None if the workspace has no agents."""
    environments = context.workspace_cache.get_catalog().environments
    matches = (env for env in environments if state.env in (env.key, env.title))
    return next(matches, None) or max(environments, key=lambda env: env.added_at, default=None)


def select_conditions(
    environment: Environment, groups: Sequence[RunGroup], state: RunsState
) -> dict[str, str]:
    """Return each run's condition by run id: that in `state` if `environment` has it, else its group's."""
    is_known = state.condition and any(agent.find_group(state.condition) for agent in environment.agents)
    run_sets = (group.runs for group in groups)
    return choose_run_conditions(environment, run_sets, state.condition if is_known else None)


def select_common_condition(conditions: Mapping[str, str]) -> str:
    """Return the condition that all runs have in `conditions`, or "" if they differ."""
    names = set(conditions.values())
    return names.pop() if len(names) == 1 else ""
