"""The sidebar's import form: a file upload or a path, and a dialog for the column mapping."""

from pathlib import Path
from typing import Any

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors, wrap_validation_errors
from rlvisitor.analysis.importers.array_files import HDF5_SUFFIXES
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.column_mapping import infer_column_mapping, shorten_camera_name
from rlvisitor.analysis.importers.lerobot import read_lerobot, read_lerobot_column_names
from rlvisitor.analysis.importers.lerobot_metadata import read_info
from rlvisitor.analysis.importers.registry import IMPORTERS_BY_SUFFIX, find_import_sources
from rlvisitor.analysis.importers.table import read_table
from rlvisitor.analysis.importers.table_files import read_column_names
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import ImportRequest
from rlvisitor.components.common.controls import Node, build_button
from rlvisitor.components.common.form_fields import (
    build_field,
    build_select,
    build_select_options,
    build_text_input,
    clean_path_input,
)

SINGLE_COLUMN_FIELDS = {
    "episode": ("Episode", "Episode id. With none, rows are split by end flags, or form one episode."),
    "step": ("Step", "Step index or time. With none, the row order is used."),
    "reward": ("Reward", ""),
    "done": ("Done", "Episode end flag"),
    "agent": ("Agent", "Agent name"),
}
MULTI_COLUMN_FIELDS = {"state": "State", "action": "Action"}
DECIMAL_MARKS = {"automatic": "automatic", ".": "point", ",": "comma"}
AUTOMATIC_OPTION = {"value": "(automatic)", "label": "automatic"}
NONE_OPTION = {"value": "none", "label": "none"}
TIME_AXES = {"automatic": "automatic", "0": "0: (step, environment)", "1": "1: (episode, step)"}
FIELDS = (
    "name",
    "env",
    "cameras",
    "filter_key",
    "step_limit",
    "time_axis",
    "decimal",
    *SINGLE_COLUMN_FIELDS,
    *MULTI_COLUMN_FIELDS,
)


def build_layout() -> list[Node]:
    upload_button = build_button(
        [html.Strong("Choose a file, or drop it here"), html.Small("CSV, JSON Lines, Parquet, npz or HDF5")],
        className="drop",
        # Some file dialogs match only the last suffix.
        data_upload=",".join(dict.fromkeys(Path(f"name{suffix}").suffix for suffix in IMPORTERS_BY_SUFFIX)),
    )
    path_input = build_text_input("import-path", "or a file or directory path")
    return [
        html.H2("Import trajectories"),
        upload_button,
        html.Div(
            [path_input, html.Button("Import", id="import-open", className="outline")],
            className="flex-between",
        ),
        html.P(id="import-error", className="error"),
        _build_dialog(),
    ]


def _build_dialog() -> Node:
    column_fields = [
        *(
            build_field(label, build_select(f"import-{role}", {}), tooltip)
            for role, (label, tooltip) in SINGLE_COLUMN_FIELDS.items()
        ),
        build_field("Decimal mark", build_select("import-decimal", DECIMAL_MARKS)),
        *(
            html.Div(
                [html.Span(label), dbc.Checklist(id=f"import-{role}", class_name="checklist")],
                className="field",
            )
            for role, label in MULTI_COLUMN_FIELDS.items()
        ),
        html.P(
            "If no state column is selected, the state is inferred. The agent's card lists its columns.",
            className="hint wide",
        ),
    ]
    general_fields = [
        build_field("Name", build_text_input("import-name", "the file's")),
        build_field(
            "Environment",
            build_text_input("import-env", "from the file"),
            "Agents of one environment share a map",
        ),
        build_field(
            "Step limit",
            build_text_input("import-step_limit", "the environment's"),
            "Ends episodes that no id or flag ends. 0 for none.",
        ),
        html.Div(
            build_field(
                "Time axis", build_select("import-time_axis", TIME_AXES), "For arrays with two leading axes"
            ),
            id="import-arrays",
        ),
        html.Div(
            build_field(
                "Cameras",
                build_text_input("import-cameras", "all"),
                "The cameras to keep as frames: comma-separated, or none",
            ),
            id="import-camera-field",
        ),
        html.Div(
            build_field(
                "Filter key",
                build_text_input("import-filter_key", "all episodes"),
                "A mask of a robomimic file, such as valid",
            ),
            id="import-filter-field",
        ),
    ]
    body = [
        html.H2(id="import-title"),
        html.Div(general_fields, className="form"),
        html.Div(column_fields, id="import-columns", className="form"),
        html.P(id="import-dialog-error", className="error"),
    ]
    buttons = [
        html.Button("Cancel", id="import-cancel", className="outline"),
        html.Button("Import", id="import-submit", className="primary"),
    ]
    modal = dbc.Modal(
        [dbc.ModalBody(body), dbc.ModalFooter(buttons)], id="import-dialog", centered=True, fade=False
    )
    return html.Div([modal, dcc.Store("import-upload"), dcc.Store("import-source")], hidden=True)


def _infer_form_defaults(path: Path) -> tuple[list[str], dict[str, Any]]:
    """Return the column names of `path`, and the default value of each field. Only tables have columns."""
    source, importer = find_import_sources(path)[0]
    if importer not in (read_table, read_lerobot):
        is_hdf5 = source.suffix.lower() in HDF5_SUFFIXES
        return [], {"time_axis": "automatic", **({"cameras": "", "filter_key": ""} if is_hdf5 else {})}
    with wrap_load_errors(source.name):
        if importer is read_lerobot:
            column_names = read_lerobot_column_names(source)
            short_names = dict.fromkeys(map(shorten_camera_name, read_info(source).camera_names))
            camera_defaults = {"cameras": ", ".join(short_names)} if short_names else {}
        else:
            column_names, camera_defaults = read_column_names(source, ImportOptions()), {}
    mapping = infer_column_mapping(column_names, ImportOptions())
    return column_names, {
        **camera_defaults,
        "decimal": "automatic",
        "time_axis": "automatic",
        **{role: mapping.single.get(role, "none") for role in SINGLE_COLUMN_FIELDS},
        # For the episode, "none" must be an explicit choice, since it allows all rows to be one episode.
        "episode": mapping.single.get("episode", AUTOMATIC_OPTION["value"]),
        **{role: mapping.multiple[role] for role in MULTI_COLUMN_FIELDS},
    }


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("import-error", "children"),
        Output("import-dialog", "is_open"),
        Output("import-title", "children"),
        Output("import-source", "data"),
        Output("import-columns", "hidden"),
        Output("import-arrays", "hidden"),
        Output("import-camera-field", "hidden"),
        Output("import-filter-field", "hidden"),
        Output("import-dialog-error", "children"),
        *(Output(f"import-{role}", "options") for role in (*SINGLE_COLUMN_FIELDS, *MULTI_COLUMN_FIELDS)),
        *(Output(f"import-{name}", "value") for name in FIELDS),
        Input("import-open", "n_clicks"),
        Input("import-path", "n_submit"),
        Input("import-upload", "data"),
        State("import-path", "value"),
        prevent_initial_call=True,
    )
    def open_dialog(
        _clicks: int, _submits: int, upload: dict[str, str] | None, typed_path: str | None
    ) -> list[Any]:
        raw_path = (
            (upload or {}).get("path", "")
            if ctx.triggered_id == "import-upload"
            else clean_path_input(typed_path)
        )
        try:
            if not raw_path:
                raise VisitorError("Enter the path of a file or directory.")
            column_names, defaults = _infer_form_defaults(path := context.permissions.resolve_path(raw_path))
        except VisitorError as error:
            return [str(error), *[no_update] * (len(ctx.outputs_list) - 1)]
        column_options = build_select_options({name: name for name in column_names})
        options_by_role = {
            **{role: [NONE_OPTION, *column_options] for role in SINGLE_COLUMN_FIELDS},
            **dict.fromkeys(MULTI_COLUMN_FIELDS, column_options),
        }
        if defaults.get("episode") == AUTOMATIC_OPTION["value"]:
            options_by_role["episode"] = [AUTOMATIC_OPTION, NONE_OPTION, *column_options]
        values = [defaults.get(name, [] if name in MULTI_COLUMN_FIELDS else "") for name in FIELDS]
        return [
            "",
            True,
            f"Import {path.name}",
            {"path": raw_path, "defaults": defaults},
            not column_names,
            bool(column_names),
            "cameras" not in defaults,
            "filter_key" not in defaults,
            "",
            *options_by_role.values(),
            *values,
        ]

    @app.callback(
        Output("import-dialog", "is_open", allow_duplicate=True),
        Output("import-dialog-error", "children", allow_duplicate=True),
        Output("poll-request", "data", allow_duplicate=True),
        Input("import-submit", "n_clicks"),
        Input("import-cancel", "n_clicks"),
        State("import-source", "data"),
        *(State(f"import-{name}", "value") for name in FIELDS),
        prevent_initial_call=True,
    )
    def submit_import(
        _submits: int, _cancels: int, source: dict[str, Any] | None, *values: Any
    ) -> tuple[Any, ...]:
        if not (source and ctx.triggered[0]["value"]):
            raise PreventUpdate
        if ctx.triggered_id == "import-cancel":
            return False, "", no_update
        changed_values = {
            name: value or (None if name in ("state", "cameras") else "none")
            for name, value in zip(FIELDS, values, strict=True)
            if (value or None) != (source["defaults"].get(name) or None)
        }
        try:
            path = context.permissions.resolve_path(source["path"])
            with wrap_validation_errors():
                options = ImportOptions(**changed_values)
            request = ImportRequest(path=str(path), is_upload=context.is_upload(path), options=options)
            context.job_queue.submit(request, f"Import {path.name}")
        except VisitorError as error:
            return True, str(error), no_update
        return False, "", True
