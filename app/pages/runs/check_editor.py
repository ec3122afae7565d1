"""The editor of the Checks tab, for the TOML of one check or of all, and deletion with undo."""

import time
from contextlib import suppress
from functools import partial
from itertools import chain, count
from typing import Any

import dash_bootstrap_components as dbc
from dash import Dash, Input, State, dcc, html, set_props
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.checks.check_file import CheckFile, CheckFileError, format_check, parse_check_file
from rlvisitor.analysis.checks.spec import METRICS, CheckSpec
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import RunChecksRequest
from rlvisitor.app.pages.runs.selection import select_environment
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.checks import stored_checks
from rlvisitor.components.common.controls import Node, build_attributes, build_button
from rlvisitor.components.runs.checks import REQUEST_STORE_ID

SAVED_STORE_ID = "checks-saved"
KEY_DESCRIPTIONS = {
    "metric": ", ".join(METRICS),
    "query": "An expression or a saved query's name. The metric then defaults to the fraction of steps.",
    "min, max": "Inclusive thresholds",
    "max_drop": "The allowed decrease from the run's best earlier checkpoint",
    "agents": "A list of agents, runs or groups. Default: the last checkpoint of each run.",
    "env": "The environment whose runs are checked. Default: all.",
    "episodes": "The number of seeds. Default: the recorded episodes, or 20 under stress.",
    "perturbation, strength": ", ".join(PERTURBATIONS),
    "env_args, greedy": "As in env_args = { enable_wind = true } and greedy = false",
}


def build_layout() -> Node:
    key_list = html.Dl(
        [node for key, text in KEY_DESCRIPTIONS.items() for node in (html.Dt(key), html.Dd(text))]
    )
    text_area = dbc.Textarea(id="check-text", rows=9, spellcheck=False)
    buttons = [
        html.Button("Save", id="check-save", type="button", className="primary"),
        build_button("Cancel", className="outline", data_send={REQUEST_STORE_ID: {}}),
    ]
    form = html.Div(
        [
            html.Label([html.Span("TOML", className="visually-hidden"), text_area]),
            html.P(id="check-editor-error", className="error", **build_attributes(role="alert")),
            html.Div(buttons, className="check-buttons"),
        ]
    )
    editor = html.Section(
        [html.Header(html.H2(id="check-editor-title")), html.Div([form, key_list], className="check-form")],
        id="check-editor",
        className="panel",
        hidden=True,
    )
    stores = [dcc.Store(store_id) for store_id in (REQUEST_STORE_ID, SAVED_STORE_ID, "check-original")]
    return html.Div([html.P(id="check-undo"), editor, *stores], id="check-editing")


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    store = context.store

    def save_text(name: str | None, old_text: str, new_text: str) -> None:
        context.permissions.check_writable()
        stored_checks.edit_checks(store, name, old_text, new_text, partial(_validate_change, context))
        set_props(SAVED_STORE_ID, {"data": time.time()})
        set_props("check-undo", {"children": None})

    @app.callback(Input(REQUEST_STORE_ID, "data"), State("runs-view", "data"), prevent_initial_call=True)
    def handle_request(request: dict[str, Any] | None, query: str) -> None:
        """Open the editor, delete a check, restore one, or else close the editor."""
        if request is None:
            raise PreventUpdate
        if "edit" in request:
            _open_editor(context, request["edit"], RunsState.parse(query))
        elif name := request.get("delete"):
            context.permissions.check_writable()
            block = stored_checks.load_stored_checks(store).get_block(name)
            stored_checks.delete_check(store, name)
            undo_button = build_button(
                "Undo", className="link", data_send={REQUEST_STORE_ID: {"restore": block}}
            )
            set_props("check-undo", {"children": [f"Deleted {name}. ", undo_button]})
            set_props(SAVED_STORE_ID, {"data": time.time()})
        elif block := request.get("restore", ""):
            save_text("", "", block)
        else:
            set_props("check-editor", {"hidden": True})

    @app.callback(
        Input("check-save", "n_clicks"),
        State("check-original", "data"),
        State("check-text", "value"),
        prevent_initial_call=True,
    )
    def save_editor(click_count: int | None, original: dict[str, Any] | None, text: str | None) -> None:
        if not (click_count and original):
            raise PreventUpdate
        try:
            save_text(original["name"], original["text"], text or "")
        except VisitorError as error:
            set_props("check-editor-error", {"children": str(error)})
        else:
            set_props("check-editor", {"hidden": True})


def format_new_check(context: DashboardContext, state: RunsState) -> str:
    """Return the TOML of a check with an unused name, for the page's environment if there are several."""
    used_names: set[str] = set()
    with suppress(CheckFileError):
        used_names = {check.name for check in stored_checks.load_stored_checks(context.store).checks}
    names = chain(["succeeds"], (f"succeeds {number}" for number in count(2)))
    has_several = len(context.workspace_cache.get_catalog().environments) > 1
    environment = select_environment(context, state) if has_several else None
    check = CheckSpec(
        name=next(name for name in names if name not in used_names),
        metric="success_rate",
        min=0.9,
        env=environment.title if environment else None,
    )
    return format_check(check)


def _open_editor(context: DashboardContext, name: str | None, state: RunsState) -> None:
    """Open the check `name`, a new one if it is empty, or the whole file if it is None."""
    text = format_new_check(context, state)
    if name and not (file := stored_checks.load_stored_checks(context.store)).is_inline:
        text = file.get_block(name)
    elif name != "":
        name, text = None, stored_checks.read_stored_text(context.store)
    set_props("check-original", {"data": {"name": name, "text": text}})
    set_props("check-text", {"value": text})
    set_props("check-editor-title", {"children": "All checks" if name is None else name or "New check"})
    set_props("check-editor-error", {"children": ""})
    set_props("check-editor", {"hidden": False})


def _validate_change(context: DashboardContext, old_text: str, file: CheckFile) -> None:
    """Reject an edit that names a path or code, which the command line would later read or run."""
    old_file = parse_check_file("", file.source)
    with suppress(CheckFileError):
        old_file = parse_check_file(old_text, file.source)
    for key in ("paths", "env"):
        if (value := getattr(file.settings, key)) and value != getattr(old_file.settings, key):
            message = f"A page cannot set the file's `{key}`. Edit the file in the workspace."
            raise file.create_setting_error(key, message)
    if changed_checks := [check for check in file.checks if check not in old_file.checks]:
        for check in changed_checks:
            if (sweep := check.sweep) and sweep.is_custom:
                raise VisitorError(f"A page cannot name a wrapper, got {sweep.name}. Use the command line.")
        names = tuple(check.name for check in changed_checks)
        context.permissions.check_job(RunChecksRequest(text=file.text, names=names))
