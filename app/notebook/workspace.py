"""`rlvisitor.Workspace`. Its methods that start a server are here, because the server uses the others."""

from collections.abc import Callable, Sequence
from operator import call
from pathlib import Path
from typing import Any

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app import workspace
from rlvisitor.app.notebook.formatters import register_workspace
from rlvisitor.app.notebook.kernel import find_kernel_shell
from rlvisitor.app.notebook.selection import Selection
from rlvisitor.app.notebook.view import DashboardView, read_selection
from rlvisitor.app.workflows.common.validation import IdLike, reject_unknown_options

MIN_HEIGHT, MAX_HEIGHT = 100, 10_000


class Workspace(workspace.Workspace):
    __doc__ = workspace.Workspace.__doc__

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress = ignore_progress,
        trust: bool = False,
        run: Callable[..., Any] = call,
    ) -> None:
        super().__init__(path, progress=progress, trust=trust, run=run)
        if shell := find_kernel_shell():
            register_workspace(shell, self.store)

    @reject_unknown_options
    def show(
        self,
        target: IdLike | None = None,
        *,
        agent: IdLike | None = None,
        height: int = 720,
        port: int | None = None,
        proxy_url: str | None = None,
        read_only: bool | None = None,
        folders: Sequence[str | Path] | str | Path | None = None,
        environments: Sequence[str] | str | None = None,
    ) -> DashboardView:
        """Embed the live dashboard in a notebook, without blocking. Elsewhere, print its address.

        The first call starts a server on loopback, which runs until `close_dashboard` or the end of the
        process. Each call opens a new view on it. The parameters after `height` configure that server.

        Args:
            target: What to open: a page such as "runs", a link, an agent or an episode. Default: Explore.
            agent: The agent to select on that page.
            height: The height of the frame, in pixels.
            port: The server's port. Default: any free one.
            proxy_url: The URL or absolute path at which the browser reaches the server, in which "{port}"
                stands for its port. Default: under JupyterHub, the path of jupyter-server-proxy.
            read_only: Whether to reject edits and jobs from pages. Default: the setting.
            folders: The directories that pages may record and import from. Default: the setting.
            environments: Custom environments that pages may run, each as "module:name", besides the objects
                that this process holds. Their code is run. Default: the setting.

        Returns:
            The view, with `selection()`, `link`, `url` and `close()`.

        Raises:
            VisitorError: If an argument is invalid or differs from that of the running server, or `port` is
                in use.
        """
        from rlvisitor.app.notebook.links import resolve_link
        from rlvisitor.app.notebook.servers import get_or_start_server

        if not (isinstance(height, int) and MIN_HEIGHT <= height <= MAX_HEIGHT):
            raise VisitorError(
                f"height must be an integer from {MIN_HEIGHT} to {MAX_HEIGHT:,} pixels, got {height!r}."
            )
        link = resolve_link(self._cache.get_catalog(), target, agent)
        server = get_or_start_server(
            self.store.root,
            proxy_url,
            port=port,
            read_only=read_only,
            folders=folders,
            environments=environments,
        )
        view = DashboardView(self, server, server.add_view(link), height)
        view._ipython_display_()
        return view

    def selection(self) -> Selection:
        """Read the selection in Explore, from the view of `show` that was last opened, clicked or typed in.

        Views that have not displayed Explore are ignored.

        Returns:
            The selected `steps` as a DataFrame, their `link`, and the cursor's `episode` and `t`.

        Raises:
            VisitorError: If no open view has displayed Explore.
        """
        from rlvisitor.app.notebook.servers import find_server

        server = find_server(self.store.root)
        views = [view for view in server.views.values() if view.explore_link] if server else []
        if not views:
            raise VisitorError(
                "There is no selection, because no open view has displayed Explore. Call show()."
            )
        return read_selection(self, max(reversed(views), key=lambda view: view.used_at))

    def close_dashboard(self) -> None:
        """Stop the server that `show` started, if any. Running jobs continue until the process ends."""
        from rlvisitor.app.notebook.servers import find_server

        if server := find_server(self.store.root):
            server.close()
