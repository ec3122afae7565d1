"""The Follow control, whose job records the new checkpoints and logs of the displayed runs."""

from contextlib import suppress

from dash import Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.agents.sb3.run_layout import get_layout_root
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.jobs.requests import FollowRequest, load_request
from rlvisitor.app.pages.runs.selection import select_environment
from rlvisitor.app.url_state import RunsState
from rlvisitor.app.workflows.runs.follow_targets import find_source_path
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.components.common.controls import Node, build_attributes, build_button

IDLE_TIMEOUT_SECONDS = 3600
# The job ends by itself at this fraction of `max_job_minutes`, before its supervisor would kill it.
TIMEOUT_FRACTION = 0.98
TOOLTIP = "Record the new checkpoints and logs of these runs while they train"


def build_layout() -> Node:
    return html.Div([dcc.Store("follow-request"), html.Div(id="follow-control")], className="if-writable")


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("follow-control", "children"),
        Input("runs-view", "data"),
        Input("revision", "data"),
    )
    def update_control(query: str, _revision: str) -> Node:
        environment = select_environment(context, RunsState.parse(query))
        return _build_control(context, environment) if environment else None

    @app.callback(
        Output("follow-control", "children", allow_duplicate=True),
        Output("poll-request", "data", allow_duplicate=True),
        Input("follow-request", "data"),
        prevent_initial_call=True,
    )
    def submit_request(request: dict[str, str] | None) -> tuple[Node, bool]:
        # Dash also calls this when the page inserts the store.
        if request is None:
            raise PreventUpdate
        environment = context.workspace_cache.get_catalog().get_environment(request["env"])
        submit_following(context, environment)
        return _build_control(context, environment), True


def submit_following(context: DashboardContext, environment: Environment) -> Job:
    """Submit a job that follows the runs of `environment` whose directories a page may read.

    Raises:
        VisitorError: If the dashboard is read-only, no run can be followed, or the job would leave no slot
            for other jobs.
    """
    context.permissions.check_writable()
    if job := _find_job(context, environment):
        return job
    settings = context.settings
    if len(_list_follow_jobs(context)) + 1 >= settings.max_jobs:
        raise VisitorError(
            f"Following would occupy the last job slot (max_jobs={settings.max_jobs}). Stop following "
            "another environment, raise max_jobs, or run `rlvisitor record PATH --follow`."
        )
    request = FollowRequest(
        env_key=environment.key,
        directories=_resolve_directories(context, environment),
        max_episodes=settings.max_episodes,
        idle_timeout=IDLE_TIMEOUT_SECONDS,
        timeout=TIMEOUT_FRACTION * 60 * settings.max_job_minutes,
    )
    return context.job_queue.submit(request, f"Follow {environment.title}")


def _resolve_directories(context: DashboardContext, environment: Environment) -> dict[str, str]:
    """Return the directory of each run by id. If there is none, raise the first run's error."""
    directories, errors = {}, []
    for run in list_runs(context.store, environment):
        if path := find_source_path(run.agents):
            try:
                # A run's path can end in the prefix of its files' names.
                context.permissions.resolve_path(str(path))
                directory = path if path.is_dir() else path.parent
                if not context.permissions.resolve_path(str(directory)).is_dir():
                    raise VisitorError(f"It no longer exists: {directory}")
            except VisitorError as error:
                errors.append(VisitorError(f"Cannot follow the directory of {run.name}. {error}"))
            else:
                directories[run.id] = str(directory)
                # The best and final zips may be beside a `checkpoints` directory.
                with suppress(VisitorError):
                    context.permissions.resolve_path(root := str(get_layout_root(directory)))
                    directories[run.id] = root
    if not directories:
        raise (
            errors[0] if errors else VisitorError("No run was recorded from a directory of SB3 checkpoints.")
        )
    return directories


def _build_control(context: DashboardContext, environment: Environment) -> Node:
    if job := _find_job(context, environment):
        return html.Div(
            [
                html.Progress(),
                html.Span(job.message, className="hint live"),
                build_button(
                    "Stop", "Stop following. Recorded episodes are kept.", "outline", data_job_button=job.id
                ),
            ],
            className="following",
            **build_attributes(data_job_progress=job.id),
        )
    if not any(find_source_path(run.agents) for run in list_runs(context.store, environment)):
        return None
    return build_button("Follow", TOOLTIP, "outline", data_send={"follow-request": {"env": environment.key}})


def _list_follow_jobs(context: DashboardContext) -> list[Job]:
    return [job for job in context.job_queue.list_jobs() if job.is_active and job.task == "follow"]


def _find_job(context: DashboardContext, environment: Environment) -> Job | None:
    for job in _list_follow_jobs(context):
        request = load_request(job.request_json)
        if isinstance(request, FollowRequest) and request.env_key == environment.key:
            return job
    return None
