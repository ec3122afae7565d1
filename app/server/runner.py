"""The server behind `rlvisitor serve`, which runs the dashboard under waitress."""

import ctypes
import errno
import ipaddress
import logging
import platform
import socket
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from html import escape
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import waitress
from pydantic import SecretStr

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.jobs.supervisor import run_queued_jobs
from rlvisitor.app.runtime.interrupts import raise_keyboard_interrupt_on_stop
from rlvisitor.app.runtime.private_files import load_or_create_token, make_private_directory
from rlvisitor.app.runtime.process_pool import kill_workers
from rlvisitor.app.server.factory import MAX_REQUEST_BYTES, build_dashboard, create_context
from rlvisitor.app.settings import Settings
from rlvisitor.cache.io.ids import make_id

MAX_PORT_ATTEMPTS = 20
# The number of this `mallopt` parameter in glibc.
M_ARENA_MAX = -8
TRIM_INTERVAL_SECONDS = 10
# Enough that a frame request never waits for a thread while other clients' embeddings are rendered.
THREAD_COUNT = 48
MAX_CONNECTIONS = 500


class ServerAddress(NamedTuple):
    """The URLs of a running server, and the file of its token if that was generated."""

    url: str
    sign_in_url: str
    """The URL with the token, if that was generated. A token that the operator set is never logged."""
    token_file: Path | None


def run_server(settings: Settings, on_listening: Callable[[ServerAddress], None], open_browser: bool) -> None:
    """Serve the dashboard until the process is interrupted.

    Args:
        settings: The settings. Without a `token`, the workspace's generated token is used.
        on_listening: Called once the socket is bound, before any request is served.
        open_browser: Whether to open the dashboard in a browser that is signed in.

    Raises:
        VisitorError: If the address cannot be bound.
    """
    _limit_heap_growth()
    listener = bind_socket(settings)
    address, port = listener.getsockname()[:2]
    token_file = _get_token_file(settings)
    token = settings.token.get_secret_value() if settings.token else load_or_create_token(token_file)
    generated_token_file = None if settings.token else token_file
    context = create_context(settings.model_copy(update={"token": SecretStr(token)}))
    server = build_dashboard(context, token_file=generated_token_file).server
    # Start the demo without waiting for a page's first poll.
    context.submit_first_demo()
    if not settings.read_only:
        threading.Thread(
            target=run_queued_jobs, args=(context.job_queue, context.store.root), daemon=True
        ).start()
    # Load the step table while the browser starts.
    threading.Thread(target=context.workspace_cache.find_embedded_steps, args=("", ""), daemon=True).start()
    url = f"http://{_format_url_host(address)}:{port}{settings.prefix}"
    with ExitStack() as cleanup:
        cleanup.callback(kill_workers)
        on_listening(
            ServerAddress(
                url, f"{url}token/{quote(token)}/" if generated_token_file else url, generated_token_file
            )
        )
        if open_browser:
            cleanup.enter_context(_open_browser(f"{url}?{urlencode({'token': token})}", token_file.parent))
        raise_keyboard_interrupt_on_stop()
        waitress.serve(server, _quiet=True, **configure_waitress(settings, listener))


def configure_waitress(settings: Settings, listener: socket.socket) -> dict[str, Any]:
    """Set waitress's log level, and return its options for a dashboard that is served on `listener`."""
    # A burst of frame requests is normal, and waitress would log each one that has to wait.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    return {
        "sockets": [listener],
        "threads": THREAD_COUNT,
        "connection_limit": MAX_CONNECTIONS,
        "asyncore_use_poll": True,
        "max_request_body_size": max(MAX_REQUEST_BYTES, settings.max_upload_mb << 20) + 1,
        # Only auth.py reads these headers, to set the cookie's Secure flag.
        "clear_untrusted_proxy_headers": False,
    }


def _format_url_host(address: str) -> str:
    """Format a bound IP address for a URL, replacing a wildcard address with loopback."""
    if ipaddress.ip_address(address).is_unspecified:
        address = "127.0.0.1" if address == "0.0.0.0" else "::1"
    return f"[{address}]" if ":" in address else address


def _get_token_file(settings: Settings) -> Path:
    """Return the generated token's path. Each workspace has its own token, and another for read-only mode."""
    workspace_id = make_id("", bytes(settings.workspace.expanduser().resolve()))
    name = f"{workspace_id}-read-only" if settings.read_only else workspace_id
    return settings.cache.absolute() / "tokens" / name


@contextmanager
def _open_browser(url: str, directory: Path) -> Iterator[None]:
    """Open `url` through a private file that redirects, since every account can read a command line."""
    make_private_directory(directory)
    with NamedTemporaryFile(
        "w", encoding="utf-8", suffix=".html", dir=directory, delete_on_close=False
    ) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={escape(url)}">')
        file.close()
        threading.Thread(target=webbrowser.open, args=(Path(file.name).as_uri(),), daemon=True).start()
        yield


def _limit_heap_growth() -> None:
    """Under glibc, use one malloc arena and trim it periodically.

    Otherwise, each thread's arena retains the memory of the large arrays that it has freed.
    """
    if platform.libc_ver()[0] == "glibc":
        (libc := ctypes.CDLL(None)).mallopt(M_ARENA_MAX, 1)

        def trim_periodically() -> None:
            while True:
                time.sleep(TRIM_INTERVAL_SECONDS)
                libc.malloc_trim(0)

        threading.Thread(target=trim_periodically, daemon=True).start()


def bind_socket(settings: Settings) -> socket.socket:
    """Bind a listening socket. If the port is in use, try the following ones unless the user chose it."""
    attempt_count = 1 if "port" in settings.model_fields_set else MAX_PORT_ATTEMPTS
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in range(settings.port, settings.port + attempt_count):
        try:
            return socket.create_server((settings.host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise VisitorError(f"Cannot listen on {settings.host}:{port}: {error.strerror}.") from error
    raise VisitorError(f"Port {settings.port} is in use. Choose another with --port.")
