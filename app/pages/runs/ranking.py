"""The Ranking tab of the Runs page. Behaviour has its own callback, so the scores do not wait for steps."""

from collections.abc import Sequence

import numpy as np
from dash import Dash, Input, Output, dcc, html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.runs.selection import select_environment
from rlvisitor.app.presenters.ranking import build_behaviour_content, build_score_panels
from rlvisitor.app.url_state import RankingState
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.app.workflows.runs.metrics import MetricInfo, list_metrics
from rlvisitor.app.workflows.runs.ranking.behaviour import compare_group_behaviour
from rlvisitor.app.workflows.runs.ranking.options import DEFAULT_METRIC, RankingOptions
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking, rank_groups
from rlvisitor.app.workflows.runs.ranking.strata import load_main_scores
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_menu,
    build_notice,
    build_placeholder,
    build_segmented_control,
    build_swatch,
)
from rlvisitor.components.runs.colours import assign_group_colours

MAX_STEP_OPTIONS = 40
DIRECTIONS = (
    ("higher", "Higher is better", "For a return or a success rate"),
    ("lower", "Lower is better", "For a loss or a cost"),
)
SCOPES = (
    ("all", "All environments", "Every environment that has groups of these names"),
    ("one", "This environment", "Only the selected environment"),
)


def build_layout(context: DashboardContext) -> Node:
    behaviour_panel = html.Section(
        [
            html.Header([html.H2("Behaviour"), html.Div(id="behaviour-menus", className="menus")]),
            build_placeholder("behaviour-content", "Comparing the episodes"),
        ],
        className="panel behaviour-panel",
    )
    return html.Div(
        [build_placeholder("ranking-content", "Ranking"), behaviour_panel, dcc.Store("behaviour-inputs")],
        id="ranking",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("ranking-content", "children"),
        Output("behaviour-menus", "children"),
        Output("behaviour-inputs", "data"),
        Input("ranking-view", "data"),
        Input("revision", "data"),
        Input("log-revision", "data"),
    )
    def update_ranking(query: str, *_revisions: str) -> tuple[list[Node], list[Node], list[str] | None]:
        return build_ranking(context, query)

    @app.callback(Output("behaviour-content", "children"), Input("behaviour-inputs", "data"))
    def update_behaviour(inputs: list[str] | None) -> list[Node]:
        return build_behaviour(context, *inputs) if inputs else []


def build_ranking(context: DashboardContext, query: str) -> tuple[list[Node], list[Node], list[str] | None]:
    """Return the score panels, the menus of the compared pair, and the arguments of `build_behaviour`."""
    state = RankingState.parse(query)
    if state.tab != "ranking":
        return [], [], None
    if (environment := select_environment(context, state)) is None:
        advice = html.P("Record a directory with several seeds of each configuration to rank them.")
        return [build_notice("No runs yet", advice)], [], None
    catalog, groups = context.workspace_cache.get_catalog(), list_run_groups(context.store, environment)
    metrics = list_metrics(context.store, environment)
    options = _build_options(state, environment, groups, metrics)
    try:
        ranking = rank_groups(context.store, catalog, environment, options, with_behaviour=False)
    except VisitorError as error:
        controls = _build_controls(state, environment, groups, metrics, None)
        return [controls, build_notice("Nothing to rank", html.P(str(error)))], [], None
    content = [
        _build_controls(state, environment, groups, metrics, ranking),
        *build_score_panels(ranking, catalog, assign_group_colours(groups), context.prefix),
    ]
    if len(names := [group.name for group in ranking.groups]) < 2:
        return content, [], None
    first = state.first_group if state.first_group in names else names[0]
    others = [name for name in names if name != first]
    second = state.second_group if state.second_group in others else others[0]
    menus: list[Node] = [
        build_menu("of", "first_group", {name: name for name in names}, names[0], "The first group"),
        build_menu("and", "second_group", {name: name for name in others}, others[0], "The second group"),
        html.Span(f"in {environment.title}", className="menu") if len(ranking.environments) > 1 else None,
    ]
    return content, menus, [query, first, second]


def build_behaviour(context: DashboardContext, query: str, first: str, second: str) -> list[Node]:
    """Compare the groups `first` and `second` on the checkpoints that the URL's `query` selects."""
    if (environment := select_environment(context, state := RankingState.parse(query))) is None:
        return []
    groups = list_run_groups(context.store, environment)
    options = _build_options(state, environment, groups, list_metrics(context.store, environment))
    try:
        scores = load_main_scores(context.store, environment, options)
        behaviour = compare_group_behaviour(context.store, scores, (first, second))
    except VisitorError as error:
        return [html.P(str(error), className="error padded")]
    if behaviour is None:
        return [html.P("Both groups need a checkpoint with recorded episodes.", className="hint padded")]
    return build_behaviour_content(behaviour, environment, assign_group_colours(groups), context.prefix)


def _build_options(
    state: RankingState, environment: Environment, groups: Sequence[RunGroup], metrics: Sequence[MetricInfo]
) -> RankingOptions:
    """Build the options of `state`, ignoring names that the workspace no longer has."""
    metric_names = [metric.name for metric in metrics] or [DEFAULT_METRIC]
    has_condition = any(condition.name == state.condition for condition in environment.conditions)
    return RankingOptions(
        groups=tuple(group.name for group in groups if group.name in state.ranked),
        env=environment.key if state.scope == "one" else None,
        metric=state.score if state.score in metric_names else metric_names[0],
        step=state.score_step,
        condition=state.condition if has_condition else None,
        lower_is_better=state.better == "lower",
    )


def _build_controls(
    state: RankingState,
    environment: Environment,
    groups: Sequence[RunGroup],
    metrics: Sequence[MetricInfo],
    ranking: Ranking | None,
) -> Node:
    metric_titles, colours = {metric.name: metric.title for metric in metrics}, assign_group_colours(groups)
    step_titles = {str(step): f"step {step:,}" for step in _list_steps(state, environment, ranking)}
    has_scope = state.scope == "one" or (ranking is not None and len(ranking.environments) > 1)
    toggles = [
        build_button(
            [build_swatch(colour), name],
            "Rank only the selected groups. With none selected, all are ranked.",
            "toggle",
            data_toggle={"ranked": name},
        )
        for name, colour in colours.items()
    ]
    controls = [
        build_menu("Score", "score", metric_titles, metrics[0].name) if metrics else None,
        build_menu("at", "score_step", {"": "the end of each run", **step_titles}, "", "Training step"),
        build_segmented_control("better", DIRECTIONS, "higher"),
        build_segmented_control("scope", SCOPES, "all") if has_scope else None,
        html.Div([html.Span("Only", className="menu"), *toggles], className="ranking-groups")
        if len(groups) > 2 or state.ranked
        else None,
    ]
    return html.Div(controls, className="ranking-controls")


def _list_steps(state: RankingState, environment: Environment, ranking: Ranking | None) -> list[int]:
    """Return evenly spaced steps of checkpoints, the selected step, and the end of the shortest run."""
    steps = sorted({step for agent in environment.agents if (step := agent.spec.training_step) is not None})
    indices = np.linspace(0, len(steps) - 1, min(len(steps), MAX_STEP_OPTIONS)).round().astype(int)
    scored_steps = [run.step for run in ranking.runs if run.step is not None] if ranking else []
    options = {*(steps[index] for index in indices), state.score_step, min(scored_steps, default=None)}
    return sorted((step for step in options if step is not None), reverse=True)
