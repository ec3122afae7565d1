"""The label menu with undo and redo, and the comparison of the selection with the other steps."""

import base64
from typing import Any

from dash import Dash, Input, Output, ctx, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.annotation.effect_sizes import (
    choose_compared_groups,
    compute_group_differences,
    find_representative_rows,
)
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.labels import MAX_IMPORT_BYTES, LabelHistoryReader
from rlvisitor.components.common.colours import build_category_palette
from rlvisitor.components.common.controls import Node, build_advice, build_button, build_popover
from rlvisitor.components.embedding.labels import (
    REPRESENTATIVE_FRAME_COUNT,
    build_contrast_panel,
    build_history_row,
    build_label_rows,
)


def build_label_menu(context: DashboardContext) -> Node:
    file_controls = [
        html.A(
            "Export", href=f"{context.prefix}media/labels.json", download="labels.json", className="outline"
        ),
        dcc.Upload(
            html.Button("Import", className="outline"),
            id="label-upload",
            accept=".json",
            max_size=MAX_IMPORT_BYTES,
        ),
    ]
    hint = "Label the selection, or else the current step (L). For suggestions, colour by clusters."
    add_button = build_button("Add a label", className="primary", data_label="")
    return build_popover(
        "Labels",
        [
            html.P(build_advice(hint, "labels cannot be changed."), className="hint"),
            add_button,
            html.Div(id="label-list"),
            html.Div(id="label-history", className="if-writable"),
            html.Div(file_controls, className="flex-between"),
            dcc.Store("label-history-request"),
        ],
        "label-menu",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    _register_panels(app, context)
    _register_history(app, context)


def _register_panels(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("label-list", "children"), Input("embedding-view", "data"), Input("revision", "data")
    )
    def render_label_list(query: str, _revision: str) -> list[Node]:
        state = ExploreState.parse(query)
        if (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None:
            raise PreventUpdate
        categories = embedded_steps.table.get_categories("label")
        notes = {
            label.name: f"{label.note} ({', '.join(label.authors)})".strip() if label.authors else label.note
            for label in embedded_steps.labels
        }
        environment_key = embedded_steps.environment.key
        expressions = {label.name: label.query.get(environment_key, "") for label in embedded_steps.labels}
        return build_label_rows(
            categories, build_category_palette(categories), notes, expressions, environment_key
        )

    @app.callback(Output("contrast", "children"), Input("drawn-selection", "data"), Input("revision", "data"))
    def render_contrast(query: str | None, _revision: str) -> list[Node]:
        if not query:
            return []
        state = ExploreState.parse(query)
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
        selection = embedded_steps.select(state.query) if embedded_steps else None
        if (
            embedded_steps is None
            or selection is None
            or (selected_mask := selection.highlighted) is None
            or not selected_mask.any()
        ):
            return []
        steps = (
            embedded_steps.table.locate_row(row)
            for row in find_representative_rows(
                embedded_steps.spatial_index.positions, selected_mask, REPRESENTATIVE_FRAME_COUNT
            )
        )
        frames = [
            (episode.info.id, t, url)
            for episode, t in steps
            if (url := context.get_frame_url(episode.info, t))
        ]
        table, conditions = embedded_steps.table, embedded_steps.environment.conditions
        groups = choose_compared_groups(table, conditions, selected_mask, selection.visible & ~selected_mask)
        if groups is None:
            return build_contrast_panel([], frames, ("", ""))
        selected, other = groups
        return build_contrast_panel(
            compute_group_differences(table, selected.mask, other.mask),
            frames,
            (
                embedded_steps.format_condition(selected.condition),
                embedded_steps.format_condition(other.condition),
            ),
        )


def _register_history(app: Dash, context: DashboardContext) -> None:
    history_reader = LabelHistoryReader(context.store)

    @app.callback(Output("label-history", "children"), Input("revision", "data"))
    def render_history(_revision: str) -> list[Node]:
        revision, undo_text, redo_text = history_reader.read_history(
            context.workspace_cache.get_catalog(), context.get_author()
        )
        return [
            build_history_row(verb, text, revision)
            for verb, text in (("undo", undo_text), ("redo", redo_text))
            if text
        ]

    @app.callback(
        Output("label-upload", "contents"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("label-history-request", "data"),
        Input("label-upload", "contents"),
        prevent_initial_call=True,
    )
    def update_labels(request: dict[str, Any] | None, upload: str | None) -> tuple[None, bool]:
        if ctx.triggered_id == "label-history-request" and request:
            labels = context.get_writable_labels()
            (labels.undo if request["verb"] == "undo" else labels.redo)(request["revision"])
        elif upload:
            context.get_writable_labels().load(base64.b64decode(upload.partition(",")[2]))
        return None, True
