"""The tabs under step detail, and the callbacks of the Findings and Training tabs."""

from typing import Any

from dash import Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import build_short_titles
from rlvisitor.analysis.core.columns import DISAGREEMENT, FIRST_AGREEMENT
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.presenters.findings import build_finding_rows
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.common.agent_compatibility import get_no_comparable_agents_error
from rlvisitor.app.workflows.comparison.policy_diff import summarise_policy_diff
from rlvisitor.components.agents.findings import NO_FINDINGS_MESSAGE
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_placeholder,
    build_segmented_control,
)
from rlvisitor.components.common.figures import GRAPH_CONFIG
from rlvisitor.components.comparison.policy_diff_chart import build_policy_diff_figure


def build_layout() -> html.Section:
    tabs: list[tuple[str, Any, str]] = [
        ("agents", "Agents", "Every agent, with its episodes and notes"),
        (
            "findings",
            ["Findings", html.Span(id="findings-count")],
            "Problems that the automatic checks detected",
        ),
        ("frequency", "Frequency", "How often each checkpoint visits the steps of a query or label"),
        ("training", "Training", "What each checkpoint would do in the selected states"),
        ("terms", "Terms", "The reward terms of each checkpoint and episode"),
        ("what-if", "What if", "Roll out from this step with another action or agent"),
        ("otherwise", "Counterfactual", "The smallest change of state that changes the action"),
    ]
    search = html.Div(className="search", **build_attributes(data_search="Find by name or tag"))
    bodies: dict[str, list[Node]] = {
        "agents": [search, html.Div(id="agent-list")],
        "findings": [build_placeholder("findings", "Checking")],
        "frequency": [build_placeholder("frequency", "Counting")],
        "training": [html.Div(id="training")],
        "terms": [html.Div(id="terms")],
        "what-if": [
            html.Div(id="critical"),
            html.Div(id="what-if-form", className="if-writable"),
            html.Div(id="what-if"),
        ],
        "otherwise": [build_placeholder("counterfactual", "Searching")],
    }
    return html.Section(
        [
            html.Header(build_segmented_control("panel", tabs, "agents")),
            *(html.Div(body, id=f"{name}-tab", className="side-tab") for name, body in bodies.items()),
        ],
        id="side-panel",
        className="panel",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("findings", "children"),
        Output("findings-count", "children"),
        Input("embedding-view", "data"),
        Input("revision", "data"),
    )
    def render_findings(query: str, _revision: str) -> tuple[Any, str]:
        state = ExploreState.parse(query)
        if (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None:
            raise PreventUpdate
        if context.job_queue.is_recording():
            return build_job_status(None, ""), ""
        rows = build_finding_rows(
            embedded_steps.environment, embedded_steps.findings, context.prefix, state.map
        )
        return rows or html.P(NO_FINDINGS_MESSAGE, className="hint padded"), str(
            len(embedded_steps.findings) or ""
        )

    @app.callback(Output("training", "children"), Input("training-view", "data"), Input("revision", "data"))
    def render_policy_diff(query: str, _revision: str) -> list[Node]:
        state = ExploreState.parse(query)
        if (
            state.panel != "training"
            or (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None
        ):
            return []
        if len(embedded_steps.comparable_agents) < 2:
            return [
                html.P(
                    get_no_comparable_agents_error(context.store, embedded_steps.environment),
                    className="hint",
                )
            ]
        if embedded_steps.policy_diff is None:
            return [
                build_job_status(
                    context.on_demand_jobs.ensure_policy_diff(embedded_steps),
                    "Evaluating every agent on every state",
                )
            ]
        try:
            embedded_steps.validate_query(state.query)
            summary = summarise_policy_diff(
                context.store,
                embedded_steps.policy_diff,
                embedded_steps.select(state.query).highlighted_or_visible,
            )
        except VisitorError as error:
            return [html.P(str(error), className="hint")]
        figure = build_policy_diff_figure(
            summary.stances,
            build_short_titles(embedded_steps.comparable_agents),
            embedded_steps.policy_diff.action_spec.kind == "discrete",
        )
        state_count_text = format_count(summary.states, "state")
        scope = (
            f"All {state_count_text}. Select some, or a label, to narrow it."
            if embedded_steps.select(state.query).highlighted is None
            else f"The {state_count_text} selected."
        )
        if excluded_count := len(embedded_steps.environment.agents) - len(embedded_steps.comparable_agents):
            scope += f" {format_count(excluded_count, 'agent')} cannot be evaluated on them."
        colour_buttons = [
            build_button(text, className="link", data_set={"colour": column})
            for column, text in ((DISAGREEMENT, "disagreement"), (FIRST_AGREEMENT, "first agreement"))
        ]
        return [
            html.P(summary.sentence),
            dcc.Graph(figure=figure, config=GRAPH_CONFIG, responsive=True),
            html.P(
                [scope, " Colour the map by ", colour_buttons[0], " or ", colour_buttons[1], "."],
                className="hint",
            ),
        ]
