"""The polling of an open page, which lists jobs, starts supervisors and detects workspace changes."""

import logging
import time
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update, set_props

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.actions import submit_generator_training
from rlvisitor.app.jobs.dash_manager import SupervisorSlots
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.components.common.controls import Node

BUSY_POLL_SECONDS, IDLE_POLL_SECONDS = 0.25, 1.5
ENDED_JOB_DISPLAY_SECONDS = 12
MAX_VISIBLE_LOAD_ERRORS = 3
STORE_IDS = (
    "poll",
    "failure",
    "revision",
    "log-revision",
    "page-revision",
    "poll-request",
    "job-request",
    "retry",
    "generator-request",
)


def build_layout() -> Node:
    return html.Div(id="job-tray", role="status")


def register_callbacks(app: Dash, context: DashboardContext) -> list[Node]:
    """Register the polling callbacks, and return the components that the layout must contain."""
    slots = SupervisorSlots(app, context.dashboard_id, context.job_queue, context.store.root)

    @app.callback(
        Output("poll", "data"),
        Output("poll-timer", "interval"),
        *(Output(f"{slot}-start", "data") for slot in slots.names),
        Input("poll-timer", "n_intervals"),
        Input("poll-request", "data"),
        Input("job-request", "data"),
        State("poll", "data"),
        State("poll-timer", "interval"),
        *(State(f"{slot}-busy", "data") for slot in slots.names),
    )
    def handle_poll(
        _poll_count: int,
        _is_poll_requested: bool,
        job_action: dict[str, str] | None,
        previous_status: dict[str, Any] | None,
        interval_ms: int,
        *is_slot_busy: bool,
    ) -> list[Any]:
        context.submit_first_demo()
        context.poll_throttle.record_poll(interval_ms / 1000)
        if job_action and "job-request.data" in ctx.triggered_prop_ids:
            if job_action["verb"] == "cancel":
                context.cancel_job(job_action["id"])
            else:
                context.job_queue.dismiss(job_action["id"])
        jobs = context.job_queue.list_jobs()
        slot_triggers: list[Any] = [no_update] * len(is_slot_busy)
        idle_slots = [index for index, is_busy in enumerate(is_slot_busy) if not is_busy]
        if idle_slots and not context.settings.read_only and context.job_queue.claim_supervisor_start(jobs):
            slot_triggers[idle_slots[0]] = {"at": time.time()}
        status = _build_status(context, jobs)
        # Following runs for hours.
        is_busy = any(job.is_active and (job.task, job.state) != ("follow", "running") for job in jobs)
        requested_seconds = BUSY_POLL_SECONDS if is_busy else IDLE_POLL_SECONDS
        return [
            no_update if status == previous_status else status,
            round(1000 * context.poll_throttle.get_poll_interval(requested_seconds)),
            *slot_triggers,
        ]

    @app.callback(
        Output("revision", "data"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("retry", "data"),
        Input("generator-request", "data"),
        prevent_initial_call=True,
    )
    def retry_or_train_generator(
        _retry: object, generator_request: dict[str, str] | None
    ) -> tuple[str, bool]:
        if ctx.triggered_id == "generator-request" and generator_request:
            agent = context.workspace_cache.get_catalog().get_agent(generator_request["agent"])
            submit_generator_training(context.job_queue, agent)
        else:
            context.job_queue.allow_retries()
        # A new revision redraws the panels, which then submit the jobs for their missing results.
        return str(time.time()), True

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "handlePoll"), Input("poll", "data"), State("page-revision", "data")
    )
    app.clientside_callback(ClientsideFunction("rlvisitor", "showFailure"), Input("failure", "data"))
    return [
        dcc.Interval("poll-timer", 1000 * IDLE_POLL_SECONDS),
        *(dcc.Store(store_id) for store_id in STORE_IDS),
        *slots.stores,
    ]


def get_revision(context: DashboardContext, jobs: list[Job]) -> str:
    """Return a string that changes whenever an open page must be redrawn."""
    # The end of a job counts as a change, since an embedding update may have been waiting for it.
    last_ended_at = max((job.ended_at or 0 for job in jobs), default=0)
    return f"{context.workspace_cache.get_revision()}-{context.workspace_cache.is_stale}-{last_ended_at}"


def report_callback_error(error: Exception) -> None:
    """Display a callback's error in the job tray, and log the traceback of an unexpected one."""
    if not isinstance(error, VisitorError):
        logging.getLogger("rlvisitor").error("A callback failed", exc_info=error)
    set_props("failure", {"data": format_error(error)})


def _build_status(context: DashboardContext, jobs: list[Job]) -> dict[str, Any]:
    """Build the poll response that the browser reads."""
    workspace_cache = context.workspace_cache
    catalog = workspace_cache.get_catalog()
    is_recording = any(job.is_active_recording for job in jobs)
    redraw_seconds = 0.0
    if is_recording or workspace_cache.is_stale:
        redraw_seconds = context.poll_throttle.get_redraw_interval(catalog.max_env_step_count)
    return {
        "revision": get_revision(context, jobs),
        "logRevision": workspace_cache.get_log_revision(),
        "empty": workspace_cache.find_environment("") is None,
        "loadErrors": [*catalog.load_errors, *workspace_cache.load_errors][:MAX_VISIBLE_LOAD_ERRORS],
        "recording": is_recording,
        "minRedrawIntervalMs": round(1000 * redraw_seconds),
        "jobs": [_serialise_job(job) for job in jobs if _is_visible(job)],
    }


def _serialise_job(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "title": job.title,
        "state": job.state,
        "message": job.message,
        "progress": job.progress,
        "view": job.result_params,
    }


def _is_visible(job: Job) -> bool:
    """Return whether the tray lists `job`.

    A failed job stays until it is dismissed. A cancelled job, or one with a result to open, stays for
    `ENDED_JOB_DISPLAY_SECONDS`. Any other disappears when it is done.
    """
    if job.is_dismissed:
        return False
    if job.is_active or job.state == "failed":
        return True
    is_recent = time.time() - (job.ended_at or 0) < ENDED_JOB_DISPLAY_SECONDS
    return is_recent and bool(job.result_params or job.state == "cancelled")
