"""The bar above the embedding: the query box, and the menus that select by condition and outcome."""

from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.columns import CONDITION, OUTCOME, describe_column
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import ExploreState
from rlvisitor.components.common.controls import Node, build_button, build_icon, build_popover
from rlvisitor.components.embedding.episode_filters import build_filter_entries
from rlvisitor.components.embedding.query_help import (
    build_query_error,
    build_query_help,
    build_query_vocabulary,
)

FILTER_COLUMNS = (CONDITION, OUTCOME)


def build_layout() -> html.Div:
    # query_box.mjs creates the input, since React would reset a text that is not applied yet.
    query_box = html.Div(
        [html.Div(id="query-field"), html.Div(id="query-error", role="alert")], id="query-box"
    )
    save_button = build_button(
        "Save as label",
        "Keep this query as a label, which also covers episodes recorded later",
        "outline if-writable",
        data_save_query="",
    )
    # The stylesheet hides a menu that has no entries.
    filter_menus = [
        build_popover(
            [describe_column(key).label, build_icon("down")], [html.Div(id=f"{key}-filter")], "episode-filter"
        )
        for key in FILTER_COLUMNS
    ]
    return html.Div(
        [query_box, build_query_help(), save_button, *filter_menus, dcc.Store("query-vocabulary")],
        id="query-bar",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("query-vocabulary", "data"),
        *(Output(f"{key}-filter", "children") for key in FILTER_COLUMNS),
        Input("embedding-view", "data"),
        Input("revision", "data"),
    )
    def render_options(query: str, _revision: str) -> tuple[Any, ...]:
        state = ExploreState.parse(query)
        if (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None:
            raise PreventUpdate
        return (
            build_query_vocabulary(embedded_steps.table, embedded_steps.embedding is not None),
            *(build_filter_entries(embedded_steps.table, key) for key in FILTER_COLUMNS),
        )

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "setQueryVocabulary"), Input("query-vocabulary", "data")
    )

    @app.callback(Output("query-error", "children"), Input("query-view", "data"), Input("revision", "data"))
    def render_error(query: str, _revision: str) -> list[Node]:
        state = ExploreState.parse(query)
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
        error = embedded_steps.select(state.query).error if embedded_steps and state.where else None
        return build_query_error(state.query.expression, error) if error else []
