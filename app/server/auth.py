"""Access control: a request must come from the dashboard's own pages, and pass its token or `authorize`."""

import hashlib
import hmac
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flask import Flask, Response, abort, current_app, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as BaseResponse

from rlvisitor.app.server.sign_in_page import render_sign_in_page
from rlvisitor.app.settings import Settings

SECURITY_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600
PATH_TOKEN_KEY = "rlvisitor.path_token"
NO_ACCESS_CONTROL_MESSAGE = (
    "This dashboard has no access control, so it refuses every request. "
    "Set RLVISITOR_TOKEN, or pass token or authorize to create_app."
)

type Authorize = Callable[[], object]


def register_access_checks(
    server: Flask, settings: Settings, authorize: Authorize | None, token_file: Path | None
) -> None:
    """Require the token and `authorize`, whichever are set. With neither, refuse every request.

    The client's address is not checked, since it is also loopback for a proxy and for other local accounts.
    """

    @server.before_request
    def check_access() -> ResponseReturnValue | None:
        if request.path == f"{settings.prefix}health":
            return None
        _reject_cross_site_request()
        if not (settings.token or authorize):
            abort(403, NO_ACCESS_CONTROL_MESSAGE)
        if authorize and (rejection := call_authorize(authorize)) is not None:
            return rejection
        if settings.token:
            return _check_token(settings.token.get_secret_value(), settings.prefix, token_file)
        return None

    @server.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response


def call_authorize(authorize: Authorize) -> ResponseReturnValue | None:
    """Return None if `authorize` admits the request, or else its response. A falsy result aborts with 403."""
    result: Any = current_app.ensure_sync(authorize)()
    if not result:
        abort(403)
    return result if isinstance(result, BaseResponse | HTTPException | tuple) else None


def extract_path_token(path: str, prefix: str) -> dict[str, str]:
    """Return the WSGI variables that route PREFIX/token/TOKEN/REST as PREFIX/REST.

    Unlike one with `?token=`, such a URL stays valid when a program appends a path to it.
    """
    match = re.fullmatch(rf"{re.escape(prefix)}token/([^/]+)/?(.*)", path, re.DOTALL)
    return {"PATH_INFO": prefix + match[2], PATH_TOKEN_KEY: match[1]} if match else {"PATH_INFO": path}


def _reject_cross_site_request() -> None:
    """Abort a request from another site, unless it is a GET navigation such as a followed link."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.origin
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    if (origin and origin.partition("://")[2] != request.host and site != "same-origin") or (
        site in ("cross-site", "same-site") and not is_navigation
    ):
        abort(403, "This dashboard rejects cross-origin requests. A proxy must forward the Host header.")


def _check_token(token: str, prefix: str, token_file: Path | None) -> ResponseReturnValue | None:
    """Return None to admit the request, the sign-in page, or a redirect that sets the session cookie."""
    # Browsers share cookies between ports, so each token has its own cookie name.
    cookie_name = f"rlvisitor-{_hash_text(f'cookie name {token}')[:16]}"
    path_token = request.environ.get(PATH_TOKEN_KEY)
    is_form = request.mimetype == "application/x-www-form-urlencoded"
    supplied_token = (request.form if is_form else request.args).get("token", path_token)
    if not (
        is_equal_secret((supplied_token or "").strip(), token)
        or is_equal_secret(request.cookies.get(cookie_name, ""), _hash_text(token))
        or is_equal_secret(request.headers.get("Authorization", ""), f"Bearer {token}")
    ):
        return render_sign_in_page(token_file, is_rejected=supplied_token is not None), 401
    # A script may not store cookies, so it gets its response without a redirect.
    if supplied_token is None or (path_token and "text/html" not in request.headers.get("Accept", "")):
        return None
    # Redirect to the URL without the token, so that a copied link does not leak it.
    query = urlencode([item for item in request.args.items(multi=True) if item[0] != "token"])
    path = "/" + (request.path if request.path.startswith(prefix) else prefix).lstrip("/\\")
    response = redirect(f"{path}?{query}" if query else path, 303)
    response.set_cookie(
        cookie_name,
        _hash_text(token),
        COOKIE_MAX_AGE_SECONDS,
        path=prefix,
        secure=_is_https(),
        httponly=True,
        samesite="Lax",
    )
    return response


def _is_https() -> bool:
    """Return whether the browser uses TLS. A client that forges the headers only restricts its own cookie."""
    return (
        request.is_secure
        or request.headers.get("X-Forwarded-Proto", "").lower().startswith("https")
        or "proto=https" in request.headers.get("Forwarded", "").lower().replace('"', "")
        or (request.origin or "").startswith("https:")
    )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_equal_secret(actual: str, expected: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(_hash_text(actual), _hash_text(expected))
