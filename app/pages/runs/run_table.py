"""The table of run groups, and the edits that it requests."""

from typing import Any, Literal

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_validation_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.job_status import request_poll
from rlvisitor.app.pages.runs.selection import select_conditions, select_environment
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.runs.editing import (
    move_runs,
    rename_group,
    rename_run,
    reset_groups,
    reset_run_names,
)
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.components.common.controls import Node, build_button
from rlvisitor.components.runs.table import serialise_run_table


class RunEdit(FrozenModel):
    """A request of assets/js/runs/run_editor.mjs."""

    env: str
    verb: Literal["rename-run", "rename-group", "move", "reset-groups", "reset-names"]
    group: str = ""
    """The group to rename."""
    runs: tuple[str, ...] = ()
    """The ids of the runs to rename or move."""
    name: str = ""
    """The new name, or the group to move to. Empty restores a run's default name or automatic group."""
    at: float = 0
    """The browser's timestamp."""


def build_layout() -> Node:
    header = html.Header(
        [
            html.H2("Groups and runs"),
            html.Span("Selected runs are plotted", className="hint grow"),
            build_button(
                "Group selected runs",
                "Move the selected runs to one group",
                "outline if-writable",
                data_edit="move",
            ),
            build_button(
                "Reset", "Restore the automatic groups or names", "outline if-writable", data_edit="reset"
            ),
        ]
    )
    stores = [dcc.Store(store_id) for store_id in ("run-table-data", "run-edit", "run-edit-result")]
    return html.Section([header, html.Div(id="run-table", className="live"), *stores], className="panel")


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("run-table-data", "data"), Input("runs-view", "data"), Input("revision", "data"))
    def update_run_table(query: str, _revision: str) -> dict[str, Any] | None:
        state = RunsState.parse(query)
        if state.tab != "curves" or (environment := select_environment(context, state)) is None:
            return None
        groups = list_run_groups(context.store, environment)
        return {"env": environment.key} | serialise_run_table(
            groups, select_conditions(environment, groups, state)
        )

    @app.callback(Output("run-edit-result", "data"), Input("run-edit", "data"), prevent_initial_call=True)
    def handle_run_edit(request: object) -> dict[str, Any]:
        try:
            with wrap_validation_errors():
                edit = RunEdit.model_validate(request)
            apply_run_edit(context, edit)
        except (VisitorError, OSError) as error:
            return {"request": request, "error": format_error(error)}
        request_poll()
        return {"request": request, "error": None}

    app.clientside_callback(ClientsideFunction("rlvisitor", "showRunTable"), Input("run-table-data", "data"))
    app.clientside_callback(
        ClientsideFunction("rlvisitor", "showRunEditResult"), Input("run-edit-result", "data")
    )


def apply_run_edit(context: DashboardContext, edit: RunEdit) -> None:
    """Apply `edit` to the workspace.

    Raises:
        VisitorError: If the dashboard is read-only, or the workflow refuses the edit.
    """
    context.permissions.check_writable()
    store, name = context.store, edit.name.strip() or None
    environment = context.workspace_cache.get_catalog().get_environment(edit.env)
    match edit.verb:
        case "rename-run":
            for run_id in edit.runs:
                rename_run(store, environment, run_id, name)
        case "rename-group":
            rename_group(store, environment, edit.group, edit.name)
        case "move":
            move_runs(store, environment, edit.runs, name)
        case "reset-groups":
            reset_groups(store, environment)
        case "reset-names":
            reset_run_names(store, environment)
