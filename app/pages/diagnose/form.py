"""The form that submits a diagnosis of the selected agent, or of a run that is not recorded yet."""

from pathlib import Path
from typing import Any, get_args

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import Activation
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import DiagnoseRequest
from rlvisitor.app.pages.common.job_status import request_poll
from rlvisitor.app.pages.diagnose.selection import select_agent
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.diagnose.options import DEFAULT_SECONDS, DiagnoseOptions
from rlvisitor.app.workflows.diagnostics.causes import is_diagnosis_running
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.components.common.controls import Node, build_icon
from rlvisitor.components.common.form_fields import (
    EMPTY_OPTION,
    build_field,
    build_number_input,
    build_select,
    build_text_input,
    clean_path_input,
)


def build_layout(context: DashboardContext) -> Node:
    directories = ", ".join(map(str, context.permissions.allowed_directories))
    source_tooltip = "A run directory or a policy file on the dashboard's machine. " + (
        f"From {directories}" if directories else "To read runs, start the dashboard with --folder DIR."
    )
    return html.Div(
        [
            build_field("New run", build_text_input("diagnose-source", "ppo/CartPole-v1_1"), source_tooltip),
            build_field(
                "Environment",
                build_text_input("diagnose-env", "automatic"),
                "Only if the files do not name it",
            ),
            build_field(
                "Activation",
                build_select(
                    "diagnose-activation",
                    {EMPTY_OPTION: "automatic", **{name: name for name in get_args(Activation)}},
                ),
                "The function between a state dict's layers. The Record form has its other settings.",
            ),
            build_field(
                "Seconds",
                build_number_input("diagnose-seconds", DEFAULT_SECONDS),
                "The time budget that the experiments share",
            ),
            html.Button(
                [build_icon("pulse"), "Diagnose"], id="diagnose-run", type="button", className="primary"
            ),
            dcc.Store("diagnose-job"),
        ],
        className="diagnose-form if-writable",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    app.clientside_callback(
        ClientsideFunction("rlvisitor", "applyStateChange"), Input("diagnose-job", "data")
    )

    @app.callback(
        Output("diagnose-error", "children"),
        Output("diagnose-job", "data"),
        Output("diagnose-source", "value"),
        Input("diagnose-run", "n_clicks"),
        Input("diagnose-source", "n_submit"),
        Input("diagnose-env", "n_submit"),
        Input("diagnose-seconds", "n_submit"),
        State("diagnose-view", "data"),
        State("diagnose-source", "value"),
        State("diagnose-env", "value"),
        State("diagnose-seconds", "value"),
        State("diagnose-activation", "value"),
        prevent_initial_call=True,
    )
    def handle_submit(*values: Any) -> tuple[str, Any, Any]:
        *trigger_counts, query, raw_source, env, seconds, activation = values
        if not any(trigger_counts):
            raise PreventUpdate
        try:
            state_change = submit_diagnosis(
                context, DiagnoseState.parse(query), raw_source, env, seconds, activation
            )
        except VisitorError as error:
            return str(error), no_update, no_update
        request_poll()
        return "", state_change, ""


def submit_diagnosis(
    context: DashboardContext,
    state: DiagnoseState,
    raw_source: str | None,
    env: str | None,
    seconds: float | None,
    activation: str | None = None,
) -> dict[str, object]:
    """Submit a diagnosis of `raw_source`, or of the selected agent if it is empty.

    Returns:
        The job's `id`, unless the agent is already being diagnosed, and the `view`: the changes of the URL
        that display the diagnosis.

    Raises:
        VisitorError: If an input is invalid or not permitted.
    """
    context.permissions.check_writable()
    options = validate_options(DiagnoseOptions, seconds=DEFAULT_SECONDS if seconds is None else seconds)
    source = clean_path_input(raw_source)
    selection = select_agent(context, state.model_copy(update={"agent": source or state.agent}))
    view: dict[str, str | None]
    if selection and source in ("", selection.agent.id):
        agent = selection.agent
        request, title = DiagnoseRequest(source=agent.id, options=options), agent.title
        view = {"env": selection.environment.key, "agent": agent.id}
        if is_diagnosis_running(context.store, agent.id):
            return {"view": view}
    elif source:
        request = DiagnoseRequest(
            source=context.permissions.resolve_source(source),
            options=options,
            load_options=validate_options(
                LoadOptions,
                env=(env or "").strip() or None,
                activation=None if activation == EMPTY_OPTION else activation,
            ),
        )
        # The agent has no id yet. Without these keys, the page displays the latest diagnosis.
        title, view = "/".join(Path(source).parts[-2:]), {"env": None, "agent": None}
    else:
        raise VisitorError("Enter the path of a run directory or of a policy file.")
    return {"id": context.job_queue.submit(request, f"Diagnose {title}").id, "view": view}
