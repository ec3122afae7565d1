"""The application shell: the navigation bar, the page registry and the routing callback."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages import (
    agents,
    compare,
    demonstrations,
    diagnose,
    explore,
    feedback,
    highlights,
    outcomes,
    runs,
    sidebar,
    trees,
)
from rlvisitor.app.pages.common import add_check, delete_dialog, empty_state, job_tray
from rlvisitor.app.pages.feedback import correction
from rlvisitor.app.url_state import DEFAULT_EMBEDDING_BY_LAYER, DEPENDENT_KEYS, EXPLICIT_KEYS, SLICES
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_icon,
    build_icon_button,
    build_link,
    build_notice,
)


@dataclass(frozen=True)
class Page:
    """A page of the dashboard. With `needs_episodes`, an empty workspace displays the empty state instead."""

    title: str
    build_layout: Callable[[DashboardContext], Node]
    register_callbacks: Callable[[Dash, DashboardContext], None]
    needs_episodes: bool


# The pages by URL path, in the order of the navigation bar. A path with a slash is a tab of its parent.
PAGES = {
    "agents": Page("Agents", agents.build_layout, agents.register_callbacks, needs_episodes=False),
    "runs": Page("Runs", runs.build_layout, runs.register_callbacks, needs_episodes=False),
    "diagnose": Page("Diagnose", diagnose.build_layout, diagnose.register_callbacks, needs_episodes=False),
    "explore": Page("Explore", explore.build_layout, explore.register_callbacks, needs_episodes=True),
    "compare": Page("Compare", compare.build_layout, compare.register_callbacks, needs_episodes=True),
    "highlights": Page(
        "Highlights", highlights.build_layout, highlights.register_callbacks, needs_episodes=True
    ),
    "highlights/objective": Page(
        "Objective", demonstrations.build_layout, demonstrations.register_callbacks, needs_episodes=False
    ),
    "outcomes": Page("Outcomes", outcomes.build_layout, outcomes.register_callbacks, needs_episodes=False),
    "trees": Page("Trees", trees.build_layout, trees.register_callbacks, needs_episodes=False),
    "teach": Page("Teach", feedback.build_layout, feedback.register_callbacks, needs_episodes=False),
    "teach/correct": Page(
        "Correct", correction.build_layout, correction.register_callbacks, needs_episodes=True
    ),
}
HOME_PAGE = "explore"
# The URL key through which a link in the navigation bar passes the selected agent to a page.
AGENT_KEY_BY_PAGE = {"compare": "a", "diagnose": "agent", "highlights": "agent", "runs": "checkpoint"}


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    """Set the app's layout, and register the callbacks of the shell and of every page."""
    for page in PAGES.values():
        page.register_callbacks(app, context)
    sidebar.register_callbacks(app, context)
    delete_dialog.register_callbacks(app, context)
    add_check.register_callbacks(app, context)
    browser_config = {
        "prefix": context.prefix,
        "home": HOME_PAGE,
        "slices": SLICES,
        "dependentKeys": DEPENDENT_KEYS,
        "explicitKeys": EXPLICIT_KEYS,
        "agentKeys": AGENT_KEY_BY_PAGE,
        "layerMaps": DEFAULT_EMBEDDING_BY_LAYER,
    }
    app.layout = html.Div(
        [
            _build_navigation_bar(context),
            html.Div([sidebar.build_layout(context), html.Main(id="page")], id="stage"),
            delete_dialog.build_layout(),
            add_check.build_layout(),
            *job_tray.register_callbacks(app, context),
            *(dcc.Store(store_id) for store_id in ("route", *SLICES)),
        ],
        id="rlvisitor",
        className="read-only" if context.settings.read_only else "",
        **build_attributes(data_setup=browser_config),
    )
    app.clientside_callback(ClientsideFunction("rlvisitor", "start"), Input("rlvisitor", "data-setup"))

    @app.callback(
        Output("page", "children"),
        Output("page-revision", "data"),
        Input("route", "data"),
        prevent_initial_call=True,
    )
    def render_page(route: dict[str, Any]) -> tuple[Node, str]:
        # Read the revision first, so that a change while the page is built triggers a redraw.
        revision = job_tray.get_revision(context, context.job_queue.list_jobs())
        return _build_page(context, route["page"]), revision


def _build_navigation_bar(context: DashboardContext) -> html.Nav:
    links = [
        build_link(page.title, context.prefix + path, "", data_page=path)
        for path, page in PAGES.items()
        if "/" not in path
    ]
    return html.Nav(
        [
            html.Span([build_icon("logo"), "rlvisitor"], className="brand"),
            *links,
            html.Span(
                context.store.root.name,
                title=f"Workspace: {context.store.root}",
                className="hint grow workspace",
            ),
            job_tray.build_layout(),
            html.Span("Read-only", className="tag") if context.settings.read_only else None,
            build_button(
                [build_icon("sliders"), "Add data"],
                "Record a run, import trajectories, or create a map",
                data_sidebar="toggle",
                aria_expanded=False,
            ),
            build_icon_button("theme", "Switch between light and dark", data_theme=""),
        ]
    )


def _build_page(context: DashboardContext, path: str) -> Node:
    page = PAGES.get(path)
    if page is None:
        return build_notice("There is no such page", html.P("Choose one at the top."))
    if page.needs_episodes and context.workspace_cache.find_environment("") is None:
        return empty_state.build_layout()
    return page.build_layout(context)
