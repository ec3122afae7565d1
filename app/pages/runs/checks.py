"""The Checks tab of the Runs page: the workspace's checks with their results, and the job that runs them."""

from dash import Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.checks.check_file import CheckFile, CheckFileError
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.jobs.requests import RunChecksRequest
from rlvisitor.app.pages.common.add_check import ADDED_STORE_ID
from rlvisitor.app.pages.common.job_status import build_job_status, request_poll
from rlvisitor.app.pages.runs import check_editor
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.checks.stored_checks import CheckPreview, load_stored_checks, preview_checks
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_button,
    build_notice,
    build_placeholder,
)
from rlvisitor.components.runs.checks import (
    REQUEST_STORE_ID,
    build_check_card,
    build_status_chips,
    get_check_status,
)

PATHS_NOTE = "The file's paths are read only by the command line. These results are of the workspace's runs."


def build_layout(context: DashboardContext) -> Node:
    toolbar = html.Div(
        [
            html.Div(id="checks-summary", className="chips grow"),
            build_button("New check", "", "outline if-writable", data_send={REQUEST_STORE_ID: {"edit": ""}}),
            build_button(
                "Edit file",
                "Edit the TOML of all checks",
                "outline if-writable",
                data_send={REQUEST_STORE_ID: {"edit": None}},
            ),
            html.A(
                "Download",
                id="checks-download",
                href=f"{context.prefix}media/checks.toml",
                download="checks.toml",
                title="The TOML file, for rlvisitor check in CI",
                className="outline",
            ),
            html.Button(
                "Run checks",
                id="checks-run",
                type="button",
                title="Record the episodes that the checks lack",
                className="primary if-writable",
            ),
        ],
        className="checks-toolbar",
    )
    return html.Div(
        [
            toolbar,
            html.P(id="checks-error", className="error"),
            check_editor.build_layout(),
            build_placeholder("checks-content", "Evaluating the checks"),
            dcc.Store("checks-job"),
        ],
        id="checks",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    check_editor.register_callbacks(app, context)

    @app.callback(
        Output("checks-content", "children"),
        Output("checks-summary", "children"),
        Output("checks-run", "hidden"),
        Output("checks-download", "hidden"),
        Input("checks-view", "data"),
        Input("revision", "data"),
        Input("checks-job", "data"),
        Input(check_editor.SAVED_STORE_ID, "data"),
        Input(ADDED_STORE_ID, "data"),
    )
    def update_checks(query: str, *_triggers: object) -> tuple[list[Node], list[Node], bool, bool]:
        if RunsState.parse(query).tab != "checks":
            raise PreventUpdate
        try:
            file, previews = _load_previews(context)
        except CheckFileError as error:
            advice = build_advice("Correct it with Edit file.")
            notice = build_notice(
                "The check file has a mistake", html.P(str(error), className="error"), advice
            )
            return [notice], [], True, False
        if not previews:
            return [_build_empty_notice()], [], True, True
        statuses = [get_check_status(item.verdicts, item.unrecorded_agents) for item in previews]
        needs_recording = any(item.unrecorded_agents for item in previews)
        job = _find_latest_job(context)
        content: list[Node] = [
            _build_job_line(job, needs_recording),
            html.P(PATHS_NOTE, className="hint") if file.settings.paths else None,
            *(build_check_card(*preview, context.prefix) for preview in previews),
        ]
        summary = build_status_chips(statuses)
        if not needs_recording:
            summary.append(html.Span("Up to date with the recorded episodes", className="hint"))
        return content, summary, not needs_recording or bool(job and job.is_active), False

    @app.callback(
        Output("checks-error", "children"),
        Output("checks-job", "data"),
        Input("checks-run", "n_clicks"),
        prevent_initial_call=True,
    )
    def submit_checks(click_count: int | None) -> tuple[str, str | None]:
        if not click_count:
            raise PreventUpdate
        try:
            file, previews = _load_previews(context)
            if not (names := tuple(item.check.name for item in previews if item.unrecorded_agents)):
                return "", None
            job = context.job_queue.submit(RunChecksRequest(text=file.text, names=names), "Checks")
        except VisitorError as error:
            return str(error), None
        request_poll()
        return "", job.id


def _load_previews(context: DashboardContext) -> tuple[CheckFile, list[CheckPreview]]:
    file = load_stored_checks(context.store)
    return file, preview_checks(context.store, context.workspace_cache.get_catalog(), file)


def _find_latest_job(context: DashboardContext) -> Job | None:
    return next((job for job in reversed(context.job_queue.list_jobs()) if job.task == "checks"), None)


def _build_job_line(job: Job | None, needs_recording: bool) -> Node:
    if job and job.is_active:
        return build_job_status(job, "The checks are recording episodes")
    return (
        html.P(job.message, className="error") if job and job.state == "failed" and needs_recording else None
    )


def _build_empty_notice() -> Node:
    advice = build_advice(
        "Write one with New check, or press Add check on a finding or on a saved query in Explore's labels.",
        "it cannot add any.",
    )
    return build_notice(
        "No checks yet",
        html.P(
            "A check is a threshold on success, return or a query that every run must meet, here and in CI."
        ),
        html.P(advice),
    )
