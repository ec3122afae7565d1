"""The Curves tab of the Runs page. The browser draws its charts on canvases, from thinned series."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.empty_state import build_demo_buttons
from rlvisitor.app.pages.runs import checkpoint, run_table
from rlvisitor.app.pages.runs.selection import select_conditions, select_environment
from rlvisitor.app.url_state import MAX_CHART_COUNT, CurvesState
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.app.workflows.runs.metrics import (
    MetricInfo,
    describe_metric,
    list_metrics,
    load_series_in_conditions,
)
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_attributes,
    build_button,
    build_icon,
    build_menu,
    build_notice,
    build_placeholder,
    build_popover,
    build_segmented_control,
)
from rlvisitor.components.runs.curves import CurveOptions, get_run_token, serialise_lines, serialise_runs

DEFAULT_CHART_COUNT = 4
CACHED_VIEW_COUNT = 8
# Each row supplies one default chart: its first metric that the runs have. They are SB3's and CleanRL's.
PREFERRED_METRICS = (
    ("rollout/ep_rew_mean", "charts/episodic_return", "monitor/return"),
    ("mean_return",),
    ("success_rate",),
    ("train/value_loss", "train/critic_loss", "train/loss", "losses/value_loss", "losses/td_loss"),
    ("eval/mean_reward",),
)
LINES = (
    ("groups", "Groups", "The mean of each group, with a band across its runs"),
    ("runs", "Runs", "One line for each run"),
)
BANDS = {"range": "min to max", "std": "± 1 std"}


def build_layout(context: DashboardContext) -> Node:
    smoothing_tooltip = "TensorBoard's exponential moving average. Recorded metrics are not smoothed."
    toolbar = html.Div(
        [
            build_popover(
                [build_icon("plus"), "Metrics"],
                [html.Div(id="metric-picker", className="live")],
                "metric-menu",
            ),
            build_segmented_control("lines", LINES, "groups"),
            build_menu("Band", "band", BANDS, "range", "What the band spans, across a group's runs"),
            html.Label(
                ["Smoothing", html.Span(id="smoothing", className="live")],
                className="menu",
                title=smoothing_tooltip,
            ),
            html.Span(className="grow"),
            build_button(
                [build_icon("fit"), "Reset zoom"], "Show all steps", "outline", data_set={"steps": None}
            ),
        ],
        id="curves-toolbar",
    )
    main_column = html.Div(
        [
            toolbar,
            html.Div(id="curves-legend", className="live"),
            build_placeholder("charts", "Reading the metrics", "live"),
            run_table.build_layout(),
        ]
    )
    return html.Div(
        [_build_empty_notice(), main_column, checkpoint.build_layout(), dcc.Store("curves-data")],
        id="curves",
        **build_attributes(data_max_charts=MAX_CHART_COUNT),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    checkpoint.register_callbacks(app, context)
    run_table.register_callbacks(app, context)

    @lru_cache(CACHED_VIEW_COUNT)
    def load_curves(query: str, _revisions: tuple[object, ...]) -> dict[str, Any]:
        state = CurvesState.parse(query)
        if (environment := select_environment(context, state)) is None:
            return {"query": query, "isEmpty": True}
        return {"query": query} | build_curves_data(context, environment, state)

    @app.callback(
        Output("curves-data", "data"),
        Input("curves-view", "data"),
        Input("revision", "data"),
        Input("log-revision", "data"),
    )
    def update_curves(query: str, _revision: str, _log_revision: str) -> dict[str, Any] | None:
        if CurvesState.parse(query).tab != "curves":
            return None
        workspace_cache = context.workspace_cache
        revisions = (workspace_cache.get_revision(), workspace_cache.get_log_revision())
        # Loading the catalog updates `is_stale`.
        workspace_cache.get_catalog()
        return load_curves(query, (*revisions, workspace_cache.is_stale))

    app.clientside_callback(ClientsideFunction("rlvisitor", "showCurves"), Input("curves-data", "data"))


def build_curves_data(
    context: DashboardContext, environment: Environment, state: CurvesState
) -> dict[str, Any]:
    """Build the JSON that assets/js/runs/charts.mjs reads."""
    groups, metrics = list_run_groups(context.store, environment), list_metrics(context.store, environment)
    names = dict.fromkeys(state.metric or choose_default_metrics(metrics))
    return {
        "metrics": [*map(asdict, metrics)],
        "charts": [
            _build_chart(context, environment, groups, describe_metric(name), state) for name in names
        ],
        **serialise_runs(groups, state.hidden_tokens),
    }


def choose_default_metrics(metrics: Sequence[MetricInfo]) -> list[str]:
    """Return the names of the charts to display if the URL names none: returns, success, then a loss."""
    names = dict.fromkeys(metric.name for metric in metrics)
    preferred_names = (next((name for name in row if name in names), None) for row in PREFERRED_METRICS)
    logged_returns = (
        metric.name
        for metric in metrics
        if not metric.is_recorded and any(word in metric.name.lower() for word in ("return", "reward"))
    )
    return [*dict.fromkeys([*filter(None, preferred_names), *logged_returns, *names])][:DEFAULT_CHART_COUNT]


def _build_chart(
    context: DashboardContext,
    environment: Environment,
    groups: Sequence[RunGroup],
    metric: MetricInfo,
    state: CurvesState,
) -> dict[str, Any]:
    hidden_tokens = state.hidden_tokens
    runs = [run for group in groups for run in group.runs if get_run_token(run) not in hidden_tokens]
    conditions = select_conditions(environment, groups, state)
    try:
        series_by_run = load_series_in_conditions(context.store, environment, runs, metric.name, conditions)
    except VisitorError as error:
        series_by_run, message = {}, str(error)
    else:
        message = "" if series_by_run else _describe_missing_metric(metric, bool(runs))
    options = CurveOptions(
        smoothing=0 if metric.is_recorded else state.smoothing,
        step_range=state.steps,
        band=state.band if state.lines == "groups" else None,
        is_recorded=metric.is_recorded,
    )
    scalars_by_run = {run_id: series.scalars for run_id, series in series_by_run.items()}
    has_several_conditions = metric.is_recorded and len({conditions[run_id] for run_id in series_by_run}) > 1
    notes = {"message": message, "hasSeveralConditions": has_several_conditions}
    return asdict(metric) | notes | serialise_lines(groups, scalars_by_run, options)


def _describe_missing_metric(metric: MetricInfo, has_visible_runs: bool) -> str:
    if not has_visible_runs:
        return "Every run is hidden. Select one in the table below."
    if metric.is_recorded:
        return "No visible checkpoint has this metric and a training step. Click a run below to replay it."
    return "No visible run has logged this scalar. Record a run's directory to import its logs."


def _build_empty_notice() -> Node:
    return build_notice(
        "No runs yet",
        html.P(
            build_advice(
                [
                    "Record a directory of training runs, as in ",
                    html.Code("rlvisitor record sweep/"),
                    ". Their checkpoints are played, and their TensorBoard and SB3 logs become curves.",
                ],
                "it cannot record, and its workspace has no runs.",
            )
        ),
        build_button("Add a run", className="primary", data_sidebar="open"),
        build_demo_buttons(),
    )
