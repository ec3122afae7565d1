"""The dialog that adds, edits, merges and deletes a label, and saves a query as one."""

import time
from typing import Any

import dash_bootstrap_components as dbc
from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.annotation.label_masks import convert_mask_to_spans
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.labels import Span
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.context.permissions import READ_ONLY_MESSAGE
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.labels import LabelExistsError, hash_label
from rlvisitor.components.common.controls import Node, build_attributes

DRAFT_RESTORED_MESSAGE = "This text was typed earlier, and is not saved yet."


def build_dialog(context: DashboardContext) -> Node:
    confirmation = html.Div(
        [html.P(id="label-prompt"), html.Button(id="label-confirm", className="danger")],
        id="label-confirmation",
        className="flex-between",
        hidden=True,
    )
    body = [
        html.H2(id="label-title"),
        dbc.Input(id="label-name", placeholder="Name", maxlength=80, autofocus=True, class_name="mb-2"),
        dbc.Textarea(id="label-note", placeholder="Note", maxlength=10_000),
        html.P(id="label-error", className="error"),
        confirmation,
    ]
    buttons = [
        html.Button("Delete", id="label-delete", className="danger me-auto"),
        html.Button("Cancel", id="label-cancel", className="outline"),
        html.Button("Save", id="label-save", className="primary"),
    ]
    modal = dbc.Modal(
        [dbc.ModalBody(body), dbc.ModalFooter(buttons)],
        id="label-dialog",
        centered=True,
        fade=False,
        autofocus=False,
    )
    stores = [dcc.Store(f"label-{name}") for name in ("request", "target", "pending", "closed")]
    draft_key = None if context.settings.read_only else context.dashboard_id
    return html.Div([modal, *stores], hidden=True, **build_attributes(data_draft_key=draft_key))


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("label-dialog", "is_open"),
        Output("label-dialog", "keyboard"),
        Output("label-dialog", "backdrop"),
        Output("label-title", "children"),
        Output("label-name", "value"),
        Output("label-note", "value"),
        Output("label-delete", "style"),
        Output("label-error", "children"),
        Output("label-target", "data"),
        Output("label-pending", "data"),
        Input("label-request", "data"),
        prevent_initial_call=True,
    )
    def open_dialog(request: dict[str, Any] | None) -> tuple[Any, ...]:
        """Open the dialog. If the request has a `draft` of unsaved text, Escape and the backdrop are off."""
        if not request:
            raise PreventUpdate
        draft = request.get("draft")
        name = note = ""
        target: str | dict[str, tuple[Span, ...]] | dict[str, str]
        if request["verb"] == "add":
            # Resolve the steps now, because the embedding may change while a name is typed.
            target = _get_selected_steps(context, request)
            step_count = sum(end - start for spans in target.values() for start, end in spans)
            title = f"Label {format_count(step_count, 'step')}"
        elif request["verb"] == "query":
            state = ExploreState.parse(request["query"])
            environment = context.workspace_cache.get_environment(state.env)
            title = "Save the query as a label"
            target = {"expression": state.query.expression, "env": environment.key}
        elif draft:
            title, target = f"Edit the label {request['name']!r}", draft["stamp"]
        else:
            label = next(
                (label for label in context.workspace.labels.list_stored() if label.name == request["name"]),
                None,
            )
            if label is None:
                raise VisitorError(f"There is no longer a label {request['name']!r}.")
            title = f"Edit the label by {', '.join(label.authors)}" if label.authors else "Edit the label"
            name, note, target = label.name, label.note, hash_label(label)
        # The L key works on a read-only dashboard too, so show the error before anything is typed.
        message = READ_ONLY_MESSAGE if context.settings.read_only else None
        if draft:
            name, note, message = draft["name"], draft["note"], DRAFT_RESTORED_MESSAGE
        delete_style = {} if request["verb"] == "edit" else {"display": "none"}
        backdrop = "static" if draft else True
        return True, not draft, backdrop, title, name, note, delete_style, message, target, None

    @app.callback(
        Output("label-error", "children", allow_duplicate=True),
        Output("label-pending", "data", allow_duplicate=True),
        Output("label-closed", "data"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("label-save", "n_clicks"),
        Input("label-name", "n_submit"),
        Input("label-delete", "n_clicks"),
        Input("label-confirm", "n_clicks"),
        Input("label-cancel", "n_clicks"),
        State("label-request", "data"),
        State("label-target", "data"),
        State("label-pending", "data"),
        State("label-name", "value"),
        State("label-note", "value"),
        prevent_initial_call=True,
    )
    def submit_dialog(*values: Any) -> tuple[Any, ...]:
        # `target` dates from when the dialog opened: the steps or query to save, or the edited label's hash.
        request, target, pending, name, note = values[-5:]
        if not (request and ctx.triggered[0]["value"]):
            raise PreventUpdate
        name, note = (name or "").strip(), note or ""
        confirmed_change = pending if ctx.triggered_id == "label-confirm" and pending else {}
        try:
            if ctx.triggered_id == "label-delete":
                confirmation_prompt = f"Delete {request['name']!r} and its note, in every environment?"
                return None, {"action": "Delete", "prompt": confirmation_prompt}, no_update, no_update
            if confirmed_change.get("action") == "Delete":
                context.get_writable_labels().delete(request["name"], target)
            elif ctx.triggered_id != "label-cancel" and request["verb"] == "edit":
                merge = confirmed_change.get("name") == name
                context.get_writable_labels().edit(request["name"], name, note, target, merge=merge)
            elif ctx.triggered_id != "label-cancel" and request["verb"] == "query":
                replace = confirmed_change.get("name") == name
                context.get_writable_labels().add_query(
                    name, target["expression"], target["env"], note, replace=replace
                )
            elif ctx.triggered_id != "label-cancel":
                context.get_writable_labels().add(name, target, note)
        except LabelExistsError:
            if request["verb"] == "query":
                confirmation_prompt = f"The label {name!r} already has another query. Replace it?"
                return (
                    None,
                    {"action": "Replace", "prompt": confirmation_prompt, "name": name},
                    no_update,
                    no_update,
                )
            confirmation_prompt = (
                f"A label named {name!r} exists. Merge the steps and note of {request['name']!r} into it?"
            )
            merge_request = {"action": "Merge", "prompt": confirmation_prompt, "name": name}
            return None, merge_request, no_update, no_update
        except (VisitorError, OSError) as error:
            return format_error(error), None, no_update, no_update
        return None, None, time.time(), True

    @app.callback(
        Output("label-confirmation", "hidden"),
        Output("label-prompt", "children"),
        Output("label-confirm", "children"),
        Input("label-pending", "data"),
        prevent_initial_call=True,
    )
    def show_confirmation(pending: dict[str, str] | None) -> tuple[bool, str, str]:
        return (False, pending["prompt"], pending["action"]) if pending else (True, "", "")

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "closeLabelDialog"), Input("label-closed", "data")
    )


def _get_selected_steps(context: DashboardContext, request: dict[str, Any]) -> dict[str, tuple[Span, ...]]:
    """Return the steps that the request's URL state highlights, or else the step at its cursor."""
    state = ExploreState.parse(request["query"])
    embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
    if embedded_steps is None:
        return {}
    embedded_steps.validate_query(state.query)
    if (highlighted_mask := embedded_steps.select(state.query).highlighted) is None:
        return {request["episode"]: ((request["t"], request["t"] + 1),)}
    return convert_mask_to_spans(embedded_steps.table, highlighted_mask)
