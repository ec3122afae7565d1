"""Explore's What if tab: rollouts from the cursor with another action or agent."""

import json
from typing import Any
from urllib.parse import urlencode

from dash import Dash, Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.agents.loaders import has_policy
from rlvisitor.analysis.core.catalog import build_short_titles
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import WhatIfRolloutsRequest
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.comparison.branch_projection import project_branches
from rlvisitor.app.workflows.comparison.what_if import WhatIfPlan, WhatIfRequest, WhatIfResult, plan_what_if
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_attributes,
    build_button,
    build_clip_image,
)
from rlvisitor.components.common.figures import GRAPH_CONFIG
from rlvisitor.components.comparison.what_if import (
    CHANGED_COLOUR,
    RECORDED_COLOUR,
    UNCHANGED_COLOUR,
    build_rollout_figure,
    build_rollout_table,
    build_what_if_form,
)

INSTRUCTIONS = "Move the cursor to a step, and choose an intervention. The step is reached by a replay."


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("what-if-form", "children"),
        Output("what-if-form", "data-offered"),
        Input("embedding-view", "data"),
        Input("revision", "data"),
        State("what-if-form", "data-offered"),
    )
    def update_form(query: str, _revision: str, current_agent_ids: str | None) -> tuple[list[Node], str]:
        if (environment := context.workspace_cache.find_environment(ExploreState.parse(query).env)) is None:
            raise PreventUpdate
        agent_ids = " ".join(agent.id for agent in environment.agents)
        # Rebuilding the form would reset its fields.
        if agent_ids == current_agent_ids:
            raise PreventUpdate
        if not (agents := [agent for agent in environment.agents if has_policy(agent.spec)]):
            hint = html.P("Rolling out needs an agent with a stored network.", className="hint wide")
            return [hint], agent_ids
        titles = build_short_titles(environment.agents)
        agent_options = {agent.id: titles[agent.id] for agent in agents}
        return build_what_if_form(agents[-1].spec.action, agent_options), agent_ids

    @app.callback(Output("what-if", "children"), Input("branch-view", "data"), Input("revision", "data"))
    def update_result(query: str, _revision: str) -> Node | list[Node]:
        if not (state := ExploreState.parse(query)).branch:
            return html.P(build_advice(INSTRUCTIONS, "it runs no new rollouts."), className="hint")
        try:
            with wrap_validation_errors():
                request = WhatIfRequest.model_validate_json(state.branch)
            plan = plan_what_if(context.store, context.workspace_cache.get_catalog(), request)
        except VisitorError as error:
            return html.P(str(error), className="error")
        if result := plan.branches.read_result(WhatIfResult):
            return _build_result(context, state, plan, result)
        job = context.on_demand_jobs.ensure(
            WhatIfRolloutsRequest(intervention=request), f"What if, at step {request.t:,}"
        )
        return build_job_status(job, "Rolling out")


def build_clip_url(context: DashboardContext, request_json: str) -> str:
    """Build the URL of the video of an executed `WhatIfRequest`."""
    return f"{context.prefix}media/what-if.gif?{urlencode({'question': request_json})}"


def _build_result(
    context: DashboardContext, state: ExploreState, plan: WhatIfPlan, result: WhatIfResult
) -> list[Node]:
    request = plan.request
    series = [("Changed", CHANGED_COLOUR, result.changed), ("Recorded", RECORDED_COLOUR, result.happened)]
    if result.unchanged and result.unchanged.returns != result.happened.returns:
        series.insert(1, ("Unchanged", UNCHANGED_COLOUR, result.unchanged))
    seek_button = build_button(
        f"From {plan.episode.info.title}, step {request.t:,}",
        "Go to that step",
        "link",
        data_set={"episode": request.episode, "t": request.t},
    )
    clear_button = build_button("Clear", className="link", data_set={"branch": None})
    video_url = build_clip_url(context, state.branch)
    return [
        html.Div([seek_button, clear_button], className="flex-between"),
        html.P(result.sentence),
        dcc.Graph(figure=build_rollout_figure(series), config=GRAPH_CONFIG, responsive=True),
        build_rollout_table(series, result.setback),
        _build_branch_caption(context, state, result),
        build_clip_image(video_url, "") if result.filmed else None,
        html.Small("The recording, beside the first changed rollout.") if result.filmed else None,
    ]


def _build_branch_caption(context: DashboardContext, state: ExploreState, result: WhatIfResult) -> Node:
    """Build the caption whose `data-paths` attribute assets/js/explore/overlay.mjs draws on the map."""
    embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
    if not (embedded_steps and (embedding := embedded_steps.embedding)):
        return None
    try:
        paths = context.worker(
            project_branches, context.store, result.key, len(result.changed.returns), embedding
        )
    except VisitorError as error:
        return html.Small(str(error))
    overlay: dict[str, Any] = {
        "map": embedding.id,
        "colour": CHANGED_COLOUR,
        "paths": [path.tolist() for path in paths],
    }
    caption = "On the map, changed rollouts are pink and end in a ring."
    if not result.certain:
        caption = f"Bands contain 80% of the rollouts. {caption}"
    return html.Small(caption, id="branches", **build_attributes(data_paths=json.dumps(overlay)))
