"""The dialog that defines success for an environment by a query.

The `success-request` store opens it, with an environment's key in `env`. The query box sends its text to
`success-submit` as `expression`, and the button that removes the definition sends None.
"""

from typing import Any

import dash_bootstrap_components as dbc
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.query.syntax import QueryError
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.core.success_definition import parse_definition
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.workflows.diagnostics.success import set_success_definition
from rlvisitor.components.agents.success_form import (
    build_remove_button,
    build_success_form,
)
from rlvisitor.components.common.controls import Node, build_button
from rlvisitor.components.embedding.query_help import build_query_error, build_query_vocabulary


def build_layout() -> Node:
    body = dbc.ModalBody([html.Div(id="success-form"), html.Div(id="success-error", role="alert")])
    buttons = [
        html.Div(id="success-remove", className="grow"),
        html.Button("Cancel", id="success-cancel", className="outline"),
        build_button("Save", className="primary", data_apply_query=""),
    ]
    # With a static backdrop, a stray click does not discard the typed query.
    dialog = dbc.Modal(
        [body, dbc.ModalFooter(buttons)], id="success-dialog", backdrop="static", centered=True, fade=False
    )
    return html.Div([dialog, *map(dcc.Store, ("success-request", "success-submit", "success-vocabulary"))])


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("success-dialog", "is_open"),
        Output("success-form", "children"),
        Output("success-remove", "children"),
        Output("success-error", "children"),
        Output("success-vocabulary", "data"),
        Input("success-request", "data"),
        prevent_initial_call=True,
    )
    def open_dialog(request: dict[str, Any] | None) -> tuple[Any, ...]:
        if not request:
            raise PreventUpdate
        environment = context.workspace_cache.get_environment(request["env"])
        table = context.workspace_cache.get_embedded_steps(environment, "").table
        form, remove_button = build_success_form(environment, table), build_remove_button(environment)
        return True, form, remove_button, None, _build_vocabulary(table)

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "setQueryVocabulary"), Input("success-vocabulary", "data")
    )

    @app.callback(
        Output("success-dialog", "is_open", allow_duplicate=True),
        Input("success-cancel", "n_clicks"),
        prevent_initial_call=True,
    )
    def close_dialog(click_count: int | None) -> Any:
        return False if click_count else no_update

    @app.callback(
        Output("success-dialog", "is_open", allow_duplicate=True),
        Output("success-error", "children", allow_duplicate=True),
        Output("poll-request", "data", allow_duplicate=True),
        Input("success-submit", "data"),
        State("success-request", "data"),
        prevent_initial_call=True,
    )
    def save_definition(submission: dict[str, Any] | None, request: dict[str, Any]) -> tuple[Any, Any, Any]:
        if not submission:
            raise PreventUpdate
        expression = submission["expression"]
        try:
            context.permissions.check_writable()
            set_success_definition(
                context.store, context.workspace_cache.get_environment(request["env"]), expression
            )
        except QueryError as error:
            return no_update, build_query_error(expression, error), no_update
        except (VisitorError, OSError) as error:
            return no_update, html.P(format_error(error), className="error"), no_update
        return False, None, True


def _build_vocabulary(table: StepTable) -> dict[str, Any]:
    """Return the query box's vocabulary, without the columns that a success definition cannot use."""
    vocabulary = build_query_vocabulary(table, has_positions=False)
    columns = [column for column in vocabulary["columns"] if _is_definition_column(column["text"])]
    return vocabulary | {"columns": columns, "placeholder": "Type a query, or press ↓ for the columns"}


def _is_definition_column(column_name: str) -> bool:
    try:
        parse_definition(f"{column_name} == 0")
    except QueryError:
        return False
    return True
