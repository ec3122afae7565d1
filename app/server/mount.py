"""Mounting of the dashboard inside a host Flask application, as a single view."""

import io
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from dash import Dash
from flask import Flask, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.wrappers import Response

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import USER_ENVIRON_KEY
from rlvisitor.app.server.auth import Authorize, call_authorize
from rlvisitor.app.server.factory import UNSET, Unset, build_dashboard, create_context, load_settings
from rlvisitor.app.workflows.common.validation import reject_unknown_options

NO_ACCESS_CONTROL_MESSAGE = (
    "This dashboard has no access control, so it refuses every request. Pass authorize or token to "
    "rlvisitor.mount, or check the login in a before_request hook of the host application."
)
# These packages add a `before_request` hook that does not authenticate.
NON_AUTHENTICATING_PACKAGES = (
    "dash",
    "flask_debugtoolbar",
    "flask_limiter",
    # Installed by Flask-Security, which protects individual views.
    "flask_principal",
    "flask_talisman",
    "flask_wtf",
    "prometheus_flask_exporter",
)


@reject_unknown_options
def mount(
    host: Flask,
    prefix: str,
    workspace: str | Path | None = None,
    *,
    authorize: Authorize | None = None,
    user: Callable[[], object] | None = None,
    token: str | Unset | None = UNSET,
    read_only: bool | None = None,
    folders: Sequence[str | Path] | str | Path | None = None,
    hub: bool | None = None,
    domains: Sequence[str] | str | None = None,
    environments: Sequence[str] | str | None = None,
    demo: bool | None = None,
    max_jobs: int | None = None,
    max_job_minutes: float | None = None,
    max_episodes: int | None = None,
    max_upload_mb: int | None = None,
    cache: str | Path | None = None,
    config: str | Path | Unset | None = UNSET,
    port: int | None = None,
) -> Dash:
    """Serve the dashboard inside a Flask application, behind that application's `before_request` hooks.

    The dashboard is one view, with the endpoint `rlvisitor/PREFIX/`. It refuses every request unless there
    is an `authorize` function, a `token`, or an application-wide `before_request` hook.

    `workspace` and the parameters after `user` are settings. One that is not given is read from the
    environment variable `RLVISITOR_<NAME>`, else from the `config` file, and otherwise has the default
    stated below.

    Args:
        host: The Flask application.
        prefix: The URL path within `host`, such as "/rl/".
        workspace: The workspace directory. Default: `rlvisitor/workspace` in the user's data directory.
        authorize: Called in the host's request context. A truthy result admits the request, and a falsy one
            gives a 403. A response, `HTTPException` or `(body, status)` tuple is sent as the response.
        user: Called in the host's request context. Returns the author's name for labels, notes and
            feedback. Default: `REMOTE_USER`.
        token: The access token, of at least 16 characters. None disables a token from the environment or
            the `config` file. Default: no token.
        read_only: Whether to reject edits and jobs from pages. Default: False.
        folders: The directories that pages may record and import from. Default: none.
        hub: Whether pages may download `hf:` models. Default: False.
        domains: Custom domains for the Outcomes page, each as "module:Class". Their code is run.
        environments: Custom environments that pages may run, each as "module:name". Their code is run.
        demo: Whether to record the Seaquest demo into a new workspace. Default: True.
        max_jobs: The number of jobs that may run at once, from 1 to 16. Default: 2.
        max_job_minutes: The timeout of a job. Default: 120.
        max_episodes: The most episodes per checkpoint that a job may request. Default: 1000.
        max_upload_mb: The maximum size of an uploaded file, in MiB. Default: 1000.
        cache: The directory for the job queue and uploads. Default: `rlvisitor` in the user's cache
            directory.
        config: A TOML file of settings. None disables `RLVISITOR_CONFIG`. Default: no file.
        port: A setting of `rlvisitor serve`. It has no effect here, since the host's server binds the socket.

    Returns:
        The dashboard's Dash app, which has a Flask server of its own.

    Raises:
        VisitorError: If a dashboard is already mounted at `prefix`, a setting is invalid, the `config` file
            cannot be read, or a domain cannot be loaded.
    """
    settings = load_settings(
        workspace=workspace,
        token=token,
        prefix=prefix,
        read_only=read_only,
        folders=folders,
        hub=hub,
        domains=domains,
        environments=environments,
        demo=demo,
        max_jobs=max_jobs,
        max_job_minutes=max_job_minutes,
        max_episodes=max_episodes,
        max_upload_mb=max_upload_mb,
        cache=cache,
        config=config,
        port=port,
    )
    endpoint, build_lock = f"rlvisitor{settings.prefix}", threading.Lock()
    if endpoint in host.view_functions:
        raise VisitorError(f"A dashboard is already mounted at prefix={settings.prefix!r}.")

    # The host may itself be served under a script root, which is known only during a request.
    @lru_cache(maxsize=4)
    def get_dashboard(script_root: str) -> Dash:
        rooted_settings = settings.model_copy(update={"prefix": script_root + settings.prefix})
        # `forward_request` authorizes each request, in the host's request context.
        return build_dashboard(create_context(rooted_settings), authorize=lambda: True)

    def forward_request(rest: str = "") -> ResponseReturnValue:
        # Checked for each request, since a host may add its hooks after `mount`.
        if not (authorize or settings.token or _has_request_hook(host)):
            abort(403, NO_ACCESS_CONTROL_MESSAGE)
        if authorize and (rejection := call_authorize(authorize)) is not None:
            return rejection
        user_name = host.ensure_sync(user)() if user else request.remote_user
        with build_lock:
            dashboard = get_dashboard(request.script_root)
        return Response.from_app(dashboard.server, _copy_environ() | {USER_ENVIRON_KEY: str(user_name or "")})

    dashboard = get_dashboard("")
    for rule in (settings.prefix, f"{settings.prefix}<path:rest>"):
        host.add_url_rule(rule, endpoint, forward_request, methods=["GET", "POST"])
    return dashboard


def _has_request_hook(host: Flask) -> bool:
    """Return whether `host` has an application-wide `before_request` hook that may authenticate.

    A blueprint's hooks do not run for the dashboard, and so do not count.
    """
    return any(
        str(getattr(hook, "__module__", "")).partition(".")[0] not in NON_AUTHENTICATING_PACKAGES
        for hook in host.before_request_funcs.get(None, ())
    )


def _copy_environ() -> dict[str, Any]:
    """Copy the request's WSGI environment, restoring a body that one of the host's hooks has consumed."""
    # Werkzeug caches a body that was read, but has no public way to check for that without reading it.
    cached_body = getattr(request, "_cached_data", None)
    body = request.stream if cached_body is None else io.BytesIO(cached_body)
    return {**request.environ, "wsgi.input": body}
