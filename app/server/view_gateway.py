"""Access control without cookies, for a dashboard in a frame of another site.

Browsers send no `SameSite` cookie to such a frame, so the token is a segment of every URL. Since no request
is authenticated implicitly, a site that lacks the token gains nothing by framing the dashboard.

A notebook saves its outputs, so a frame's URL holds a ticket instead of the token. The first browser that
opens it claims the ticket with a random key, which it keeps for later reloads.
"""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import BadRequest, Forbidden, NotFound
from werkzeug.wrappers import Request, Response

from rlvisitor.app.server.auth import SECURITY_HEADERS, is_equal_secret
from rlvisitor.app.server.sign_in_page import STYLE
from rlvisitor.app.server.views import ViewState

FRAMING_HEADER = "Content-Security-Policy"
MAX_BODY_BYTES = 1 << 20
MIN_BROWSER_KEY_LENGTH = 16
# assets/js/core/view_reporting.mjs reads the view's id from `window.name`.
WINDOW_NAME_PREFIX = "rlvisitor-view:"
REJECTED_TICKET_MESSAGE = "This view was opened in another browser, or has ended. Run show() again."
RANDOM_KEY_EXPRESSION = "crypto.getRandomValues(new Uint32Array(6)).join('-')"
# The `onload` handler of a frame. The notebook's page stores the key, since the frame may be denied storage.
SEND_KEY_SCRIPT = (
    f"this.contentWindow.postMessage(localStorage[this.src] ??= {RANDOM_KEY_EXPRESSION}, "
    "new window.URL(this.src).origin)"
)
# If no parent sends a key, a new one admits this page load only.
CLAIM_SCRIPT = f"""
const key = await new Promise((resolve) => {{
  onmessage = (event) => event.source === parent && typeof event.data === "string" && resolve(event.data);
  setTimeout(resolve, parent === window ? 0 : 5000, {RANDOM_KEY_EXPRESSION});
}});
const response = await fetch(location.href, {{ method: "POST", body: JSON.stringify({{ key }}) }});
if (response.ok) location.replace(await response.text());
else document.querySelector("main").textContent = await response.text();
"""


class ViewGateway:
    """A WSGI application that serves these paths under `base_path`, which a proxy may have removed.

    | Path | GET | POST |
    |---|---|---|
    | `open/TICKET` | A page that claims the ticket | Claims it, and returns the view's path |
    | `TOKEN/view/ID` | A page that opens the view's link | Stores the view's link |
    | `TOKEN/...` | The dashboard | The dashboard |

    Args:
        dashboard: The dashboard, with the prefix `base_path` + `token` + "/".
        base_path: The path at which the browser reaches this server, with a leading and a trailing slash.
        token: The access token.
        views: The views by id. The caller may add to them.
    """

    def __init__(
        self, dashboard: WSGIApplication, base_path: str, token: str, views: Mapping[str, ViewState]
    ) -> None:
        self._dashboard, self._base_path, self._token, self._views = dashboard, base_path, token, views
        self._browser_key_by_view: dict[str, str] = {}

    def get_ticket_path(self, view: ViewState) -> str:
        return f"{self._base_path}open/{view.ticket}"

    def get_view_path(self, view: ViewState) -> str:
        return f"{self._base_path}{self._token}/view/{view.id}"

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # WSGI decodes a path as Latin-1.
        path = environ.get("PATH_INFO", "").removeprefix(unquote(self._base_path, "latin-1")).lstrip("/")
        segment, _, rest = path.partition("/")
        has_token = is_equal_secret(segment, self._token)

        def start_frameable_response(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            all_headers = [item for item in headers if item[0] not in SECURITY_HEADERS]
            all_headers += (item for item in SECURITY_HEADERS.items() if item[0] != FRAMING_HEADER)
            return start_response(status, all_headers, *error)

        @Request.application
        def respond(request: Request) -> Response:
            request.max_content_length = MAX_BODY_BYTES
            if segment == "open":
                return self._handle_ticket(request, rest)
            if not has_token:
                raise Forbidden("This dashboard opens only at the url of a view that show() returned.")
            return self._handle_view(request, rest.removeprefix("view/"))

        if has_token and not rest.startswith("view/"):
            dashboard_environ = environ | {"PATH_INFO": f"{self._base_path}{self._token}/{rest}"}
            return self._dashboard(dashboard_environ, start_frameable_response)
        return respond(environ, start_frameable_response)

    def _handle_ticket(self, request: Request, ticket: str) -> Response:
        if request.method != "POST":
            return _build_script_page(CLAIM_SCRIPT)
        browser_key = _read_text_field(request, "key")
        if len(browser_key) < MIN_BROWSER_KEY_LENGTH:
            raise BadRequest(f"key must have at least {MIN_BROWSER_KEY_LENGTH} characters.")
        for view in [*self._views.values()]:
            # `setdefault` is atomic, so only one of two simultaneous claims succeeds.
            if is_equal_secret(ticket, view.ticket) and is_equal_secret(
                browser_key, self._browser_key_by_view.setdefault(view.id, browser_key)
            ):
                return Response(self.get_view_path(view))
        return Response(REJECTED_TICKET_MESSAGE, 403)

    def _handle_view(self, request: Request, view_id: str) -> Response:
        if (view := self._views.get(view_id)) is None:
            raise NotFound("There is no such view.")
        if request.method != "POST":
            name, path = WINDOW_NAME_PREFIX + view.id, f"{self._base_path}{self._token}/{view.link}"
            return _build_script_page(
                f"window.name = {_encode_string(name)}; location.replace({_encode_string(path)});"
            )
        view.set_link(_read_text_field(request, "link"))
        if request.args.get("used") == "true":
            view.used_at = time.monotonic()
        return Response(status=204)


def _read_text_field(request: Request, name: str) -> str:
    body = request.get_json(force=True)
    if not (isinstance(body, dict) and isinstance(value := body.get(name), str) and value.isascii()):
        raise BadRequest(f"The body must be a JSON object whose {name} is an ASCII string.")
    return value


def _encode_string(text: str) -> str:
    """Encode `text` as a JavaScript literal that cannot close its script element."""
    return json.dumps(text).replace("<", "\\u003c")


def _build_script_page(script: str) -> Response:
    document = (
        '<!doctype html><html lang="en"><title>rlvisitor</title><link rel="icon" href="data:,">'
        f'<meta name="color-scheme" content="light dark"><style>{STYLE}</style>'
        f'<main></main><script type="module">{script}</script></html>'
    )
    return Response(document, mimetype="text/html", headers={"Cache-Control": "no-store"})
