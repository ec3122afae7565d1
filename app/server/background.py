"""The server behind `Workspace.show`, which runs the dashboard in threads of the caller's process."""

import logging
import re
import secrets
import threading
from functools import partial
from typing import Any

from waitress import create_server, wasyncore

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.server.factory import build_dashboard, create_context
from rlvisitor.app.server.runner import bind_socket, configure_waitress
from rlvisitor.app.server.view_gateway import ViewGateway
from rlvisitor.app.server.views import ViewState
from rlvisitor.app.settings import Settings

LOOPBACK_HOST = "127.0.0.1"
PROXY_URL_PATTERN = re.compile(r"(https?://[\w.:\[\]-]+)?((?:/(?!\.+(?:/|$))[\w.~@%+-]+)*)/?", re.ASCII)
CLOSE_TIMEOUT_SECONDS = 5


class BackgroundServer:
    """A dashboard on loopback, with a random token that is stored nowhere. Its threads are daemons.

    Args:
        settings: The settings. `host`, `prefix` and `token` are ignored.
        proxy_url: The URL or absolute path at which the browser reaches this server, in which "{port}" stands
            for its port. None if the browser connects directly.

    Raises:
        VisitorError: If `proxy_url` or a setting is invalid, or the port cannot be bound.
    """

    def __init__(self, settings: Settings, proxy_url: str | None) -> None:
        self.settings, self.proxy_url = settings, proxy_url
        self.views: dict[str, ViewState] = {}
        self.is_closed = False
        self._token = secrets.token_hex(24)
        listener = bind_socket(settings.model_copy(update={"host": LOOPBACK_HOST}))
        try:
            self.port: int = listener.getsockname()[1]
            self._origin, base_path = _split_url(proxy_url or f"http://{LOOPBACK_HOST}:{{port}}/", self.port)
            self._context = create_context(
                settings.model_copy(update={"prefix": f"{base_path}{self._token}/", "token": None})
            )
            # The gateway authenticates each request.
            dashboard = build_dashboard(self._context, authorize=lambda: True).server
        except BaseException:
            listener.close()
            raise
        self._gateway = ViewGateway(dashboard, base_path, self._token, self.views)
        # These log the path of a failed request, and a notebook would save that in a cell's output.
        self._loggers = (dashboard.logger, logging.getLogger("waitress"))
        for logger in self._loggers:
            logger.addFilter(self._redact_token)
        self._channels: dict[int, Any] = {}
        self._server = create_server(self._gateway, self._channels, **configure_waitress(settings, listener))
        self._thread = threading.Thread(target=self._server.run, name="rlvisitor-server", daemon=True)
        self._thread.start()

    def add_view(self, link: str) -> ViewState:
        view = ViewState(link)
        self.views[view.id] = view
        return view

    def get_ticket_url(self, view: ViewState) -> str:
        """Return a URL without the token, which only the first browser that opens it can use."""
        return self._origin + self._gateway.get_ticket_path(view)

    def get_view_url(self, view: ViewState) -> str:
        """Return a URL with the token."""
        return self._origin + self._gateway.get_view_path(view)

    def close(self) -> None:
        """Release the port, and end the threads and the workers. Running jobs continue."""
        if self.is_closed:
            return
        self.is_closed = True
        self._context.close_workers()
        self._server.task_dispatcher.shutdown(timeout=CLOSE_TIMEOUT_SECONDS)
        # Only the loop's thread may close its channels. The loop ends when none is left.
        self._server.trigger.pull_trigger(partial(wasyncore.close_all, self._channels))
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        for logger in self._loggers:
            logger.removeFilter(self._redact_token)

    def _redact_token(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = record.getMessage().replace(self._token, "TOKEN"), ()
        return True


def _split_url(url_template: str, port: int) -> tuple[str, str]:
    """Return the origin, which may be empty, and the path with a trailing slash."""
    if not (match := PROXY_URL_PATTERN.fullmatch(str(url_template).replace("{port}", str(port)))):
        raise VisitorError(
            "proxy_url must be an http(s) URL or an absolute path, without a query, such as "
            f"'/proxy/{{port}}/', got {url_template!r}."
        )
    return match[1] or "", f"{match[2]}/"
