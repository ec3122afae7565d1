"""The callbacks that render each embedding pane when its part of the URL state changes."""

from dataclasses import replace
from functools import partial
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.columns import DISAGREEMENT, DISTORTION, FIRST_AGREEMENT
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.job_status import build_job_status, request_poll
from rlvisitor.app.presenters.embedding import PaneSize, RenderedPane, render_pane
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node, build_button, build_notice
from rlvisitor.components.common.figures import build_blank_figure
from rlvisitor.components.embedding.decision_graph import build_decision_point_list
from rlvisitor.components.embedding.legend import (
    build_direction_legend,
    build_legend,
    build_selection_summary,
)

PANE_IDS = ("map", "map2")


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    for pane_index, pane_id in enumerate(PANE_IDS):
        app.callback(
            Output(f"{pane_id}-data", "data"),
            Output(f"{pane_id}-status", "children"),
            Output(pane_id.replace("map", "legend"), "children"),
            *([] if pane_index else [Output("selection", "children")]),
            Input(f"{pane_id}-view", "data"),
            Input(f"{pane_id}-size", "data"),
            Input("revision", "data"),
        )(partial(_render_pane_outputs, context, pane_index))
        app.clientside_callback(
            ClientsideFunction("rlvisitor", "updateEmbeddingFigure"),
            Output(pane_id, "figure"),
            Input(f"{pane_id}-data", "data"),
        )


def _render_pane_outputs(
    context: DashboardContext, pane_index: int, query: str, size: dict[str, float] | None, _revision: str
) -> tuple[Any, ...]:
    state = ExploreState.parse(query)
    primary_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
    if primary_steps is None or size is None or pane_index >= len(state.panes):
        raise PreventUpdate
    selection_outputs = (
        []
        if pane_index
        else [build_selection_summary(primary_steps.table, state.query, primary_steps.select(state.query))]
    )
    payload = {"pane": pane_index, "query": query, "figure": build_blank_figure()}
    try:
        embedded_steps = context.workspace_cache.get_embedded_steps(
            primary_steps.environment, state.panes[pane_index].embedding_key
        )
    except VisitorError as error:
        return (
            payload,
            build_notice("There is nothing to show here", html.P(str(error))),
            None,
            *selection_outputs,
        )
    is_pending = context.embedding_updates.schedule_update(
        embedded_steps, with_features=state.panes[pane_index].colour == DISTORTION
    )
    if embedded_steps.is_transition_embedding:
        context.embedding_updates.schedule_update(
            context.workspace_cache.get_embedded_steps(primary_steps.environment, "observations")
        )
    if embedded_steps.embedding is None or embedded_steps.pending_episode_count == len(
        embedded_steps.table.episodes
    ):
        return (
            payload,
            _build_pending_notice(embedded_steps, is_pending, context.settings.read_only),
            None,
            *selection_outputs,
        )
    rendered_pane = render_pane(state, pane_index, primary_steps, embedded_steps, PaneSize(**size))
    payload |= {
        "figure": rendered_pane.figure,
        "links": rendered_pane.links,
        "map": embedded_steps.embedding.id,
        "pendingEpisodeCount": embedded_steps.pending_episode_count,
    }
    legend = _build_pane_legend(state, pane_index, embedded_steps, rendered_pane)
    if rendered_pane.column.key in (DISAGREEMENT, FIRST_AGREEMENT) and primary_steps.policy_diff is None:
        legend = [
            legend[0],
            build_job_status(
                context.on_demand_jobs.ensure_policy_diff(primary_steps),
                "Evaluating every agent on every state",
            ),
        ]
    return payload, html.Span(rendered_pane.status), legend, *selection_outputs


def _build_pane_legend(
    state: ExploreState, pane_index: int, embedded_steps: EmbeddedSteps, rendered_pane: RenderedPane
) -> list[Node]:
    if rendered_pane.decision_points is not None:
        return build_decision_point_list(
            embedded_steps.table,
            rendered_pane.decision_points,
            assign_agent_colours(embedded_steps.environment.agents),
            embedded_steps.format_condition(embedded_steps.choose_condition(state.query)),
        )
    if state.layer == "split":
        return build_legend(rendered_pane.column, rendered_pane.colouring, ("Left", "Right")[pane_index])
    if pane_index:
        hint = "Draw a lasso on either map. Lines join up to 120 of its states to the other map."
        return [] if rendered_pane.links else [html.P(hint, className="hint")]
    is_action_angle = embedded_steps.embedding and embedded_steps.embedding.settings.method == "action-angle"
    direction_legend = (
        build_direction_legend(embedded_steps.table.agents[0].spec.action) if is_action_angle else None
    )
    column, agents = rendered_pane.column, embedded_steps.environment.agents
    # The help text explains shades, which are used only for a run with several checkpoints.
    runs = [agent.spec.run for agent in agents if agent.spec.training_step is not None]
    if column.key == "agent" and len(set(runs)) == len(runs):
        column = replace(column, help="")
    return [*build_legend(column, rendered_pane.colouring), direction_legend]


def _build_pending_notice(embedded_steps: EmbeddedSteps, is_pending: bool, read_only: bool) -> Node:
    if read_only:
        return build_notice("This map does not exist yet", html.P("A read-only dashboard starts no jobs."))
    if not is_pending:
        retry_button = build_button("Try again", className="outline", data_send={"retry": {}})
        return build_notice(
            "This map was not created", html.P("Its job failed or was cancelled."), retry_button
        )
    request_poll()
    if embedded_steps.requested_settings:
        return build_notice(
            f"Mapping the {embedded_steps.requested_settings.source}",
            html.P("This is done once. Its progress is at the top."),
        )
    return build_notice(
        "The map is being computed",
        html.P("Its progress is at the top. Episodes can be played below already."),
        build_button("Map settings", className="outline", data_sidebar="open"),
    )
