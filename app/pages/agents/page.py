"""The Agents page: a table of every agent in the workspace, with its findings."""

from dash import Dash, Input, Output, html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.agents import success_dialog
from rlvisitor.app.presenters.findings import build_finding_rows
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.deletion import make_condition_item_id
from rlvisitor.app.workflows.diagnostics.findings import get_findings
from rlvisitor.components.agents.cards import filter_agents
from rlvisitor.components.agents.findings import NO_FINDINGS_MESSAGE
from rlvisitor.components.agents.table import build_environment_section
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_attributes,
    build_notice,
    build_placeholder,
    paginate_items,
)

AGENTS_PER_PAGE = 25
MAX_VISIBLE_FINDINGS = 2
MAX_VISIBLE_LOAD_ERRORS = 10


def build_layout(context: DashboardContext) -> Node:
    search = html.Div(className="search", **build_attributes(data_search="Find by name, environment or tag"))
    return html.Div(
        [
            html.Header([html.H1("Agents", className="grow"), search]),
            build_placeholder("agent-tables", "Reading the workspace"),
            None if context.settings.read_only else success_dialog.build_layout(),
        ],
        id="agents",
        className="scroll",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    success_dialog.register_callbacks(app, context)

    @app.callback(Output("agent-tables", "children"), Input("list-view", "data"), Input("revision", "data"))
    def render_tables(query: str, _revision: str) -> list[Node]:
        state, catalog = ExploreState.parse(query), context.workspace_cache.get_catalog()
        load_errors: list[Node] = [
            html.P(message, className="error") for message in catalog.load_errors[:MAX_VISIBLE_LOAD_ERRORS]
        ]
        if not catalog.agents:
            advice = build_advice(
                "On the left, record a training run, import trajectories, or try a demo.",
                "it cannot add any.",
            )
            return [*load_errors, build_notice("No agents yet", html.P(advice))]
        environments = sorted(catalog.environments, key=lambda environment: -environment.added_at)
        matching_agents = filter_agents(
            [agent for environment in environments for agent in environment.agents], state.find
        )
        visible_agents, pager = paginate_items(matching_agents, state.page, AGENTS_PER_PAGE, "page")
        visible_ids = {agent.id for agent in visible_agents}
        sections: list[Node] = [
            build_environment_section(
                environment,
                agents,
                context.prefix,
                _build_findings(context, environment, agents),
                make_condition_item_id,
            )
            for environment in environments
            if (agents := [agent for agent in environment.agents if agent.id in visible_ids])
        ]
        return [*load_errors, *(sections or [build_notice("No agent matches")]), pager]


def _build_findings(
    context: DashboardContext, environment: Environment, agents: list[AgentEntry]
) -> list[Node]:
    """Build the finding rows of `agents`, collapsing those beyond `MAX_VISIBLE_FINDINGS`."""
    if not environment.episodes or context.job_queue.is_recording():
        return []
    agent_ids = {agent.id for agent in agents}
    findings = [finding for finding in get_findings(context.store, environment) if finding.agent in agent_ids]
    rows = build_finding_rows(environment, findings, context.prefix)
    if len(rows) <= MAX_VISIBLE_FINDINGS:
        return rows or [html.P(NO_FINDINGS_MESSAGE, className="hint")]
    visible_rows, collapsed_rows = rows[:MAX_VISIBLE_FINDINGS], rows[MAX_VISIBLE_FINDINGS:]
    summary = html.Summary(f"{len(collapsed_rows)} more")
    return [*visible_rows, html.Details([summary, *collapsed_rows], className="more")]
