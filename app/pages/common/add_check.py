"""The handler of every page's Add check buttons, and its confirmation."""

import time

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.components.common.check_button import REQUEST_STORE_ID
from rlvisitor.components.common.controls import Node, build_link

ADDED_STORE_ID = "check-added"
CONFIRMATION_MILLISECONDS = 10_000


def build_layout() -> Node:
    toast = dbc.Toast(
        id="check-toast",
        header="Check added",
        is_open=False,
        dismissable=True,
        duration=CONFIRMATION_MILLISECONDS,
    )
    return html.Div([toast, dcc.Store(REQUEST_STORE_ID), dcc.Store(ADDED_STORE_ID)])


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("check-toast", "children"),
        Output("check-toast", "is_open"),
        Output(ADDED_STORE_ID, "data"),
        Input(REQUEST_STORE_ID, "data"),
        prevent_initial_call=True,
    )
    def add_check(request: dict[str, str] | None) -> tuple[list[Node], bool, float]:
        if not request:
            raise PreventUpdate
        context.permissions.check_writable()
        check = context.workspace.add_check(
            request.get("finding"),
            query=request.get("query"),
            agent=request.get("agent"),
            env=request.get("env"),
            condition=request.get("condition"),
        )
        content: list[Node] = [
            html.B(check.name),
            html.P(f"{check.subject}: {check.threshold_text}"),
            build_link("Open the checks", f"{context.prefix}runs?tab=checks"),
        ]
        return content, True, time.time()
