"""One view of the dashboard, as `Workspace.show` returns it."""

from functools import partial
from html import escape
from typing import TYPE_CHECKING

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.notebook.kernel import find_kernel_shell
from rlvisitor.app.notebook.selection import Selection
from rlvisitor.app.url_state import CursorState, extract_query_string
from rlvisitor.app.workspace import Workspace

if TYPE_CHECKING:
    from rlvisitor.app.server.background import BackgroundServer
    from rlvisitor.app.server.views import ViewState

# A narrower output scales the dashboard down. `tan(atan2(a, b))` divides two lengths in every browser.
MIN_LAYOUT_WIDTH = 1100
FRAME_STYLE = (
    f"--scale:min(1,tan(atan2(100cqw,{MIN_LAYOUT_WIDTH}px)));display:block;border:0;max-width:none;"
    "width:calc(100%/var(--scale));height:calc(100%/var(--scale));scale:var(--scale);transform-origin:0 0"
)


class DashboardView:
    """A frame or browser tab of the live dashboard. Each view has its own page and selection."""

    def __init__(self, workspace: Workspace, server: BackgroundServer, state: ViewState, height: int) -> None:
        self._workspace, self._server, self._state, self._height = workspace, server, state, height
        self._displayed_execution_count: int | None = None

    def __repr__(self) -> str:
        status = "closed" if self._server.is_closed else f"on port {self._server.port}"
        return f"<DashboardView {self._state.link.partition('?')[0]}, {status}>"

    @property
    def url(self) -> str:
        """The address of this view for any browser. It contains the token, so do not save it in an output."""
        return self._server.get_view_url(self._state)

    @property
    def link(self) -> str:
        """The current page and its state, without the token. `Workspace.show` accepts it."""
        return self._state.link

    def selection(self) -> Selection:
        """Return the state in which this view last displayed Explore.

        Raises:
            VisitorError: If this view has not displayed Explore.
        """
        return read_selection(self._workspace, self._state)

    def close(self) -> None:
        """Stop the dashboard, with all its views. Their selections can still be read."""
        self._server.close()

    def _ipython_display_(self) -> None:
        """Display the frame once per cell, since `show` both displays and returns the view."""
        if (shell := find_kernel_shell()) is None:
            print(f"The dashboard is at {self.url}")  # noqa: T201
        elif shell.execution_count != self._displayed_execution_count:
            self._displayed_execution_count = shell.execution_count
            frame = {} if self._server.is_closed else {"text/html": self._render_frame()}
            shell.display_pub.publish({"text/plain": repr(self), **frame})

    def _render_frame(self) -> str:
        from rlvisitor.app.server.view_gateway import SEND_KEY_SCRIPT

        return (
            f'<div style="container-type:inline-size;width:100%;height:{self._height}px;overflow:hidden;'
            'box-sizing:border-box;border:1px solid #858c9955;border-radius:6px">'
            f'<iframe src="{escape(self._server.get_ticket_url(self._state))}" title="rlvisitor" '
            f'onload="{escape(SEND_KEY_SCRIPT)}" allow="clipboard-write" '
            f'style="{FRAME_STYLE}"></iframe></div>'
        )


def read_selection(workspace: Workspace, state: ViewState) -> Selection:
    if (link := state.explore_link) is None:
        raise VisitorError("This view has no selection, because it has not displayed the Explore page.")
    cursor = CursorState.parse(extract_query_string(link))
    return Selection(
        link,
        cursor.episode or None,
        cursor.t if cursor.episode else None,
        partial(workspace.steps, link=link),
    )
