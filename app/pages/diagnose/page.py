"""The layout of the Diagnose page, and the menus that its tabs share."""

from dash import Dash, Input, Output, html

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.diagnose import form, results, stress
from rlvisitor.app.pages.diagnose.selection import AgentSelection, list_testable_agents, select_agent
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.components.common.controls import Node, build_attributes, build_menu, build_segmented_control

TABS = (
    ("causes", "Causes", "Run all experiments, and name what is wrong"),
    ("stress", "Stress test", "Success and return under the perturbations that you choose"),
)


def build_layout(context: DashboardContext) -> Node:
    header = html.Header(
        [
            html.H1("Diagnose"),
            build_segmented_control("tab", TABS, "causes"),
            html.Div(id="diagnose-menus", className="menus"),
            form.build_layout(context),
        ]
    )
    return html.Div(
        [
            header,
            html.P(id="diagnose-error", className="error"),
            results.build_layout(),
            stress.build_layout(),
        ],
        id="diagnose",
        className="scroll",
        **build_attributes(data_env="", data_tab="", data_handles_empty=""),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    for module in (form, results, stress):
        module.register_callbacks(app, context)

    @app.callback(
        Output("diagnose-menus", "children"),
        Output("diagnose", "data-env"),
        Output("diagnose", "data-tab"),
        Input("diagnose-view", "data"),
        Input("revision", "data"),
    )
    def update_menus(query: str, _revision: str) -> tuple[list[Node], str, str]:
        state = DiagnoseState.parse(query)
        if (selection := select_agent(context, state)) is None:
            return [], "", state.tab
        return _build_menus(context, selection, state), selection.environment.key, state.tab


def _build_menus(context: DashboardContext, selection: AgentSelection, state: DiagnoseState) -> list[Node]:
    environment, agent, _ = selection
    env_titles = {env.key: env.title for env in context.workspace_cache.get_catalog().environments}
    other_titles = {
        other.id: other.title for other in list_testable_agents(environment) if other.id != agent.id
    }
    return [
        build_menu("", "env", env_titles, environment.key, "Environment") if len(env_titles) > 1 else None,
        build_menu("Agent", "agent", {item.id: item.title for item in environment.agents}, agent.id),
        build_menu("Beside", "other", {"": "no other", **other_titles}, "", "A second checkpoint")
        if other_titles and state.tab == "stress"
        else None,
    ]
