"""The status line of a panel whose result depends on a running or failed job."""

from dash import html, set_props

from rlvisitor.app.context.permissions import READ_ONLY_MESSAGE
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.components.common.controls import Node, build_button


def request_poll() -> None:
    """Make the page poll now, so that a queued job starts before the next idle poll."""
    set_props("poll-request", {"data": True})


def build_job_status(job: Job | None, activity: str) -> Node:
    """Build the status line, and request a poll if the job is queued.

    Args:
        job: The job, or None if its submission is deferred until a recording ends.
        activity: What the job does while it is active, such as "Rolling out".
    """
    if job is None:
        return html.P("This is computed once the recording is done.", className="hint waiting")
    if job.state == "queued":
        request_poll()
    if job.is_active:
        return html.P(f"{activity}. Its progress is at the top.", className="hint waiting")
    message = job.message if job.state == "failed" else "The job was cancelled, or its result is missing."
    if message == READ_ONLY_MESSAGE:
        return html.P(
            "This has not been computed, and a read-only dashboard starts no jobs.", className="hint waiting"
        )
    retry_button = build_button("Try again", className="link", data_send={"retry": {}})
    return html.P([message, " ", retry_button], className="hint waiting")
