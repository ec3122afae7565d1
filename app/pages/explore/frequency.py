"""The Frequency tab: how often each checkpoint visits the steps of a query, a label or a lasso."""

from dash import Dash, Input, Output, dcc, html

from rlvisitor.analysis.annotation.label_frequency import compute_frequencies
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import ExploreState
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node, build_segmented_control
from rlvisitor.components.common.figures import GRAPH_CONFIG
from rlvisitor.components.common.frequency_chart import build_frequency_figure
from rlvisitor.components.embedding.episode_filters import build_condition_note
from rlvisitor.components.embedding.legend import describe_criteria

UNITS = (
    ("steps", "Steps", "The fraction of each agent's steps that are selected"),
    ("episodes", "Episodes", "The fraction of each agent's episodes with at least one selected step"),
)
EMPTY_HINT = "Type a query or select a label, to see how often it occurs at each checkpoint."


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("frequency", "children"), Input("training-view", "data"), Input("revision", "data"))
    def render_frequency(query: str, _revision: str) -> list[Node]:
        state = ExploreState.parse(query)
        if (
            state.panel != "frequency"
            or (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None
        ):
            return []
        table, criteria = embedded_steps.table, state.query.get_step_criteria()
        selection = embedded_steps.select(criteria)
        if selection.error or (mask := selection.highlighted) is None:
            return [html.P(str(selection.error or EMPTY_HINT), className="hint")]
        condition = embedded_steps.choose_condition(state.query)
        frequencies = [row for row in compute_frequencies(table, mask) if row.condition == condition]
        colours = assign_agent_colours(embedded_steps.environment.agents)
        description = describe_criteria(table, criteria)
        header = [
            html.H3(description, title=description),
            build_segmented_control("frequency", UNITS, "steps"),
        ]
        return [
            html.Div(header, className="flex-between"),
            dcc.Graph(
                figure=build_frequency_figure(frequencies, colours, state.frequency),
                config=GRAPH_CONFIG,
                responsive=True,
            ),
            build_condition_note(embedded_steps.format_condition(condition)),
        ]
