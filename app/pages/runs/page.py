"""The layout of the Runs page, and the menus that its tabs share.

The layouts of all tabs are always present, and CSS hides those that are not selected. So a tab's callbacks
must return early unless `RunsState.tab` names it.
"""

from dash import Dash, Input, Output, html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.runs import checks, curves, follow, ranking
from rlvisitor.app.pages.runs.selection import select_common_condition, select_conditions, select_environment
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.components.common.conditions import build_condition_menu, build_missing_condition_chip
from rlvisitor.components.common.controls import Node, build_attributes, build_menu, build_segmented_control

TABS = (
    ("curves", "Curves", "Logged and recorded metrics by training step"),
    ("ranking", "Ranking", "Which group is better, and how their behaviour differs"),
    ("checks", "Checks", "Thresholds that the last checkpoints must meet"),
)
TAB_MODULES = {"curves": curves, "ranking": ranking, "checks": checks}


def build_layout(context: DashboardContext) -> Node:
    header = html.Header(
        [
            html.H1("Runs"),
            build_segmented_control("tab", TABS, "curves"),
            html.Div(id="runs-menus", className="menus grow"),
            follow.build_layout(),
        ]
    )
    tabs = [
        html.Div(module.build_layout(context), className="runs-tab", **build_attributes(data_tab=name))
        for name, module in TAB_MODULES.items()
    ]
    return html.Div(
        [header, *tabs],
        id="runs",
        className="scroll",
        **build_attributes(data_env="", data_tab="", data_handles_empty=""),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    for module in TAB_MODULES.values():
        module.register_callbacks(app, context)
    follow.register_callbacks(app, context)

    @app.callback(
        Output("runs-menus", "children"),
        Output("runs", "data-env"),
        Output("runs", "data-tab"),
        Input("runs-view", "data"),
        Input("revision", "data"),
    )
    def update_menus(query: str, _revision: str) -> tuple[list[Node], str, str]:
        state = RunsState.parse(query)
        if (environment := select_environment(context, state)) is None:
            return [], "", state.tab
        return _build_menus(context, environment, state), environment.key, state.tab


def _build_menus(context: DashboardContext, environment: Environment, state: RunsState) -> list[Node]:
    # A check names its own environment and condition.
    if state.tab == "checks":
        return []
    env_titles = {env.key: env.title for env in context.workspace_cache.get_catalog().environments}
    menus: list[Node] = [
        build_menu("", "env", env_titles, environment.key, "Environment") if len(env_titles) > 1 else None
    ]
    if environment.listed_conditions:
        groups = list_run_groups(context.store, environment)
        default_name = select_common_condition(select_conditions(environment, groups, RunsState()))
        conditions = [
            condition
            for condition in environment.conditions
            if condition in environment.listed_conditions or condition.name == state.condition
        ]
        default = next((condition for condition in conditions if condition.name == default_name), None)
        menus += [
            build_condition_menu(conditions, default),
            build_missing_condition_chip(state.condition, environment.agents),
        ]
    return menus
