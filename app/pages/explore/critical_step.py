"""The critical step in Explore's What if tab. assets/js/explore/rescue_curve.mjs draws its curve."""

from dash import Dash, Input, Output, html

from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import CriticalStepSearchRequest
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.pages.explore.what_if import build_clip_url
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.comparison.what_if import WhatIfResult, plan_what_if
from rlvisitor.app.workflows.critical_step.planning import (
    CriticalStepPlan,
    CriticalStepRequest,
    plan_critical_step,
)
from rlvisitor.app.workflows.critical_step.result import CriticalStepResult
from rlvisitor.components.common.controls import Node, build_attributes, build_button, build_clip_image
from rlvisitor.components.comparison.what_if import CHANGED_COLOUR


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("critical", "children"), Input("critical-view", "data"), Input("revision", "data"))
    def render_critical_step(query: str, _revision: str) -> list[Node]:
        if not (request_json := ExploreState.parse(query).critical):
            return []
        try:
            with wrap_validation_errors():
                request = CriticalStepRequest.model_validate_json(request_json)
            plan = plan_critical_step(context.store, context.workspace_cache.get_catalog(), request)
        except VisitorError as error:
            return [_build_header("Critical step"), html.P(str(error), className="error")]
        if (result := plan.branches.read_result(CriticalStepResult)) is None:
            return [_build_header("Critical step"), _ensure_job(context, plan, "Searching")]
        seek_button = build_button(
            f"Critical step of {plan.episode.info.title}",
            "Go to that step",
            "link",
            data_set={"episode": result.episode, "t": result.failure_step if result.t is None else result.t},
        )
        curve = result.model_dump(include={"episode", "t", "first_step", "failure_step", "curve"})
        curve_data = build_attributes(data_curve=curve | {"request": request_json, "colour": CHANGED_COLOUR})
        return [
            _build_header(seek_button),
            html.P(result.sentence, id="critical-result", **curve_data),
            *_build_rescue(context, plan, result),
        ]


def _build_header(title: Node) -> Node:
    clear_button = build_button("Clear", className="link", data_set={"critical": None})
    return html.Div([html.Span(title), clear_button], className="flex-between")


def _ensure_job(context: DashboardContext, plan: CriticalStepPlan, activity: str) -> Node:
    """Submit the search unless it was submitted, and build its status line."""
    job = context.on_demand_jobs.ensure(
        CriticalStepSearchRequest(search=plan.request),
        f"Critical step of {plan.episode.info.title}",
        plan.branches.key,
    )
    return build_job_status(job, activity)


def _build_rescue(
    context: DashboardContext, plan: CriticalStepPlan, result: CriticalStepResult
) -> list[Node]:
    """Build the video of the rescued branch, and the button that repeats it with other random numbers."""
    if (request := result.clip_request) is None:
        return []
    what_if_plan = plan_what_if(context.store, context.workspace_cache.get_catalog(), request)
    if (what_if_result := what_if_plan.branches.read_result(WhatIfResult)) is None:
        return [_ensure_job(context, plan, "Rendering the rescued branch")]
    action = result.action_name if isinstance(result.action, int) else result.action
    reseeded_request = request.model_copy(update={"action": action}).model_dump_json(
        include={"episode", "t", "action", "hold"}
    )
    reseed_button = build_button(
        "Repeat with other seeds",
        "Roll out the same intervention with other random numbers",
        "link if-writable",
        data_set={"branch": reseeded_request},
    )
    if not what_if_result.filmed:
        return [html.Div(reseed_button)]
    return [
        build_clip_image(
            build_clip_url(context, request.model_dump_json()), "The failed and rescued branches"
        ),
        html.Div(
            [html.Small("Left: the recording. Right: the rescue."), reseed_button], className="flex-between"
        ),
    ]
