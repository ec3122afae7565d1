"""The background servers of this process, one for each workspace directory."""

import os
import threading
from pathlib import Path
from typing import Any

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.server.background import BackgroundServer
from rlvisitor.app.server.factory import UNSET, load_settings

# A cell that runs again creates another `Workspace`, which must find the server of the previous one.
_server_by_root: dict[Path, BackgroundServer] = {}
_lock = threading.Lock()


def find_server(root: Path) -> BackgroundServer | None:
    server = _server_by_root.get(root)
    return None if server is None or server.is_closed else server


def get_or_start_server(root: Path, proxy_url: str | None, **options: Any) -> BackgroundServer:
    """Return the running server of the workspace at `root`, or start one.

    Args:
        options: Settings. None means the running server's value, or the default.

    Raises:
        VisitorError: If an argument is invalid, or differs from that of the running server.
    """
    settings = load_settings(root, None, UNSET, demo=False, **options | {"port": options.get("port") or 0})
    with _lock:
        if (server := find_server(root)) is None:
            server = _server_by_root[root] = BackgroundServer(settings, proxy_url or _get_hub_proxy_url())
            return server
    current = dict(server.settings) | {"port": server.port, "proxy_url": server.proxy_url}
    requested = {name: getattr(settings, name) for name, value in options.items() if value is not None}
    for name, value in (requested | ({"proxy_url": proxy_url} if proxy_url else {})).items():
        if value != current[name] and (name, value) != ("port", 0):
            raise VisitorError(
                f"This workspace's dashboard is running with {name}={current[name]!r}, got {value!r}. "
                "Call close_dashboard() first."
            )
    return server


def _get_hub_proxy_url() -> str | None:
    """Return the path at which jupyter-server-proxy exposes a port under JupyterHub, or None elsewhere."""
    hub_prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    return f"{hub_prefix.rstrip('/')}/proxy/{{port}}/" if hub_prefix else None
