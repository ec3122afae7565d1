"""The application factory, which builds the dashboard as a WSGI application without changing global state."""

import mimetypes
import os
from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from dash import Dash
from flask import Flask, jsonify

from rlvisitor.analysis.core.errors import wrap_validation_errors
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages import shell
from rlvisitor.app.pages.common.job_tray import report_callback_error
from rlvisitor.app.runtime.private_files import make_private_directory
from rlvisitor.app.server.auth import Authorize, extract_path_token, register_access_checks
from rlvisitor.app.server.dash_isolation import IsolatedDash, bind_current_app, isolate_dash_globals
from rlvisitor.app.server.module_caching import register_module_caching
from rlvisitor.app.server.routes import media
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.common.validation import reject_unknown_options

ASSETS_DIRECTORY = Path(__file__).parents[2] / "assets"
# Dash loads only main.mjs. Its cache-busting query would make a module that main.mjs imports run twice.
IMPORTED_MODULES_PATTERN = r"^(?!main\.mjs$).*\.mjs$"
# Modules are deferred until just before DOMContentLoaded, and the renderer calls functions that they define.
RENDERER_SCRIPT = 'addEventListener("DOMContentLoaded", () => new DashRenderer());'
# A label file is uploaded through a Dash callback, as base64.
MAX_REQUEST_BYTES = 140 << 20


class Unset(Enum):
    """The default of a parameter for which None is a meaningful value."""

    UNSET = "UNSET"

    def __repr__(self) -> str:
        return self.name


UNSET: Final = Unset.UNSET


@reject_unknown_options
def create_app(
    workspace: str | Path | None = None,
    *,
    authorize: Authorize | None = None,
    token: str | Unset | None = UNSET,
    prefix: str | None = None,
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
    host: str | None = None,
    port: int | None = None,
) -> Dash:
    """Create a standalone dashboard, to run under a WSGI server such as gunicorn.

    The dashboard refuses every request unless it has a `token` or an `authorize` function. With both, a
    request must pass both.

    Every parameter except `authorize` is a setting. One that is not given is read from the environment
    variable `RLVISITOR_<NAME>`, else from the `config` file, and otherwise has the default stated below.

    Args:
        workspace: The workspace directory. Default: `rlvisitor/workspace` in the user's data directory.
        authorize: Called in each request. A truthy result admits the request, and a falsy one gives a 403.
            A response, `HTTPException` or `(body, status)` tuple is sent as the response.
        token: The access token, of at least 16 characters. None disables a token from the environment or
            the `config` file. Default: no token.
        prefix: The whole URL path that the browser sees, including any `SCRIPT_NAME`. Default: "/".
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
        host: A setting of `rlvisitor serve`. It has no effect here, since the WSGI server binds the socket.
        port: As `host`.

    Returns:
        The Dash app. Both it and its `server`, a Flask application, are WSGI applications.

    Raises:
        VisitorError: If a setting is invalid, the `config` file cannot be read, or a domain cannot be loaded.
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
        host=host,
        port=port,
    )
    return build_dashboard(create_context(settings), authorize)


def load_settings(
    workspace: str | Path | None, token: str | Unset | None, config: str | Path | Unset | None, **options: Any
) -> Settings:
    """Load the settings, overridden by the arguments of `create_app` or `mount` that were given."""
    options["workspace"] = workspace or None
    overrides = {name: value for name, value in options.items() if value is not None}
    overrides |= {name: value for name, value in (("token", token), ("config", config)) if value is not UNSET}
    with wrap_validation_errors():
        return Settings(**overrides)


def create_context(settings: Settings) -> DashboardContext:
    """Create a dashboard's context, after making its cache directories private."""
    # Other accounts must neither read the uploads nor write to the job queue, which is unpickled.
    for name in ("jobs", "uploads"):
        make_private_directory(settings.cache / name)
    return DashboardContext(settings)


def build_dashboard(
    context: DashboardContext, authorize: Authorize | None = None, token_file: Path | None = None
) -> Dash:
    """Build the Dash app on a Flask server of its own.

    Args:
        context: The dashboard's settings and dependencies.
        authorize: As for `create_app`.
        token_file: The file that holds a generated token, which the sign-in page names.
    """
    # Browsers refuse a module of another type, which the Windows registry may assign to this suffix.
    mimetypes.add_type("text/javascript", ".mjs")
    server = Flask(__name__, static_folder=None)
    # A traceback goes only to the log, even if FLASK_DEBUG is set.
    server.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, PROPAGATE_EXCEPTIONS=False, DEBUG=False)
    register_access_checks(server, context.settings, authorize, token_file)
    health_path = f"{context.prefix}health"
    server.add_url_rule(health_path, "health", lambda: jsonify(status="ok"))
    with isolate_dash_globals():
        app = IsolatedDash(
            __name__,
            server=server,  # type: ignore[arg-type]
            assets_folder=str(ASSETS_DIRECTORY),
            assets_ignore=IMPORTED_MODULES_PATTERN,
            title="rlvisitor",
            update_title="",
            suppress_callback_exceptions=True,
            use_async=False,
            add_log_handler=False,
            on_error=report_callback_error,
            # If omitted, these are read from environment variables that are meant for a host's Dash app.
            assets_external_path="",
            compress=False,
            enable_mcp=False,
            shared_storage=None,
            **_get_prefix_arguments(context.prefix),
        )
        app.renderer = RENDERER_SCRIPT
        register_module_caching(app, server, ASSETS_DIRECTORY)
        shell.register_callbacks(app, context)
        media.register_routes(server, context)
        # Dash sets an app up in a `before_request` hook, which must first run while the globals are isolated.
        with server.test_request_context(quote(health_path)):
            server.preprocess_request()
    wsgi_app = _route_by_full_path(server.wsgi_app, context.prefix)
    server.wsgi_app = bind_current_app(wsgi_app, app)  # type: ignore[method-assign, assignment]
    return app


def _get_prefix_arguments(prefix: str) -> dict[str, Any]:
    """Return the `Dash` arguments that set the URL prefix.

    Dash has two forms of them, reads either from environment variables, and rejects a mixture. So this
    overrides the form that the environment sets.
    """
    if "DASH_URL_BASE_PATHNAME" in os.environ:
        return {"url_base_pathname": prefix}
    return {"routes_pathname_prefix": prefix, "requests_pathname_prefix": prefix}


def _route_by_full_path(wsgi_app: WSGIApplication, prefix: str) -> WSGIApplication:
    """Wrap `wsgi_app` to route on `SCRIPT_NAME` + `PATH_INFO`, after removing a token from that path."""

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ.get("SCRIPT_NAME", "").rstrip("/") + environ.get("PATH_INFO", "")
        return wsgi_app(environ | {"SCRIPT_NAME": "", **extract_path_token(path, prefix)}, start_response)

    return handle_request
