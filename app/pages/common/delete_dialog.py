"""The confirmation dialog for deletions.

The `delete-request` store opens it. A request has `ids`, a `title`, and optionally a `view` with the URL
parameters to set after the deletion.
"""

from typing import Any

import dash_bootstrap_components as dbc
from dash import ClientsideFunction, Dash, Input, Output, ctx, dcc, html, no_update

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.workflows.deletion import DeletionPlan, delete_item, plan_deletion
from rlvisitor.components.common.controls import Node


def build_layout() -> Node:
    buttons = [
        html.Button("Keep", id="delete-cancel", className="outline"),
        html.Button("Delete", id="delete-confirm", className="danger"),
    ]
    dialog = dbc.Modal(
        [dbc.ModalBody(id="delete-prompt"), dbc.ModalFooter(buttons)],
        id="delete-dialog",
        centered=True,
        scrollable=True,
        fade=False,
    )
    return html.Div([dialog, dcc.Store("delete-request"), dcc.Store("delete-done")])


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("delete-dialog", "is_open"),
        Output("delete-prompt", "children"),
        Output("delete-done", "data"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("delete-request", "data"),
        Input("delete-cancel", "n_clicks"),
        Input("delete-confirm", "n_clicks"),
        prevent_initial_call=True,
    )
    def handle_dialog_event(request: dict[str, Any], *_clicks: int) -> tuple[bool, Any, Any, Any]:
        if ctx.triggered_id == "delete-request":
            plan = plan_deletion(context.store, request["ids"])
            return True, _build_confirmation(request["title"], plan), no_update, no_update
        if ctx.triggered_id == "delete-cancel":
            return False, no_update, no_update, True
        try:
            context.permissions.check_writable()
            for item_id in request["ids"]:
                delete_item(context.store, item_id)
        except (VisitorError, OSError) as error:
            return True, html.P(format_error(error), className="error"), no_update, True
        return False, no_update, request if "view" in request else no_update, True

    app.clientside_callback(ClientsideFunction("rlvisitor", "applyStateChange"), Input("delete-done", "data"))


def _build_confirmation(title: str, plan: DeletionPlan) -> list[Node]:
    content: list[Node] = [html.H2(f"Delete {title}?"), html.P(f"{plan.summary} This cannot be undone.")]
    for heading, is_harmed in (("Lost or broken by this deletion", True), ("Also related", False)):
        if items := [
            html.Li(dependant.message) for dependant in plan.dependants if dependant.is_harmed == is_harmed
        ]:
            content += [html.H3(heading, className="error" if is_harmed else None), html.Ul(items)]
    return content
