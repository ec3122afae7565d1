"""Isolation of the dashboard from other Dash apps in the same process.

Dash keeps module-level state for a single app, and has no public API to bypass it. This is the only module
that uses Dash's private names, and tests/app/server/test_dash_isolation.py has a test that needs each one.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from dash import Dash, _callback, _get_app, _get_paths, _pages

# A new app overwrites these, which `dash.get_app`, `dash.get_relative_path` and `dash.register_page` read.
_CURRENT_APP_GLOBALS = ((_get_app, "APP"), (_get_paths, "CONFIG"), (_pages, "CONFIG"))
# `dash.callback` and `dash.clientside_callback` add to these, and the next app to be set up empties them.
_PENDING_CALLBACK_GLOBALS = (
    (_callback, "GLOBAL_CALLBACK_MAP"),
    (_callback, "GLOBAL_CALLBACK_LIST"),
    (_callback, "GLOBAL_INLINE_SCRIPTS"),
)


class IsolatedDash(Dash):
    """A Dash app that generates its script tags only once, when it is set up.

    Dash generates them for every page load, and each time takes the pending inline scripts of other apps.
    """

    @cached_property
    def _scripts_html(self) -> str:
        return super()._generate_scripts_html()

    def _generate_scripts_html(self) -> str:
        return self._scripts_html


@contextmanager
def isolate_dash_globals() -> Iterator[None]:
    """Hide the pending callbacks from an app that is set up in this block, then restore Dash's globals."""
    saved_values = {
        (module, name): getattr(module, name)
        for module, name in (*_CURRENT_APP_GLOBALS, *_PENDING_CALLBACK_GLOBALS)
    }
    logger = logging.getLogger("dash.dash")
    saved_level = logger.level
    for module, name in _PENDING_CALLBACK_GLOBALS:
        empty_container = type(saved_values[module, name])()
        setattr(module, name, empty_container)
    try:
        yield
    finally:
        logger.setLevel(saved_level)
        for (module, name), value in saved_values.items():
            setattr(module, name, value)


def bind_current_app(wsgi_app: WSGIApplication, app: Dash) -> WSGIApplication:
    """Wrap `wsgi_app` so that `dash.get_app()` returns `app` during its requests, and not afterwards.

    Dash's background callbacks call `get_app()`, whose global `isolate_dash_globals` has restored.
    """

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request_context = copy_context()
        request_context.run(_get_app.app_context.set, app)
        return request_context.run(wsgi_app, environ, start_response)

    return handle_request
