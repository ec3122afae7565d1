"""The placeholder for a page that needs episodes while the workspace has none."""

from dash import html

from rlvisitor.app.demos import DEMOS
from rlvisitor.components.common.controls import Node, build_advice, build_button, build_notice


def build_demo_buttons() -> html.Div:
    """Build one button per demo, which submits the demo's recording job."""
    return html.Div(
        [
            build_button(
                [html.Strong(demo.title), html.Small(demo.summary)],
                f"Record the {demo.title} demo",
                "demo",
                data_send={"demo-request": {"name": name}},
            )
            for name, demo in DEMOS.items()
        ],
        className="demos",
    )


def build_layout() -> Node:
    return html.Div(
        build_notice(
            "See what your agent does, and why",
            html.P("Every state it visits goes on one map, linked to frames, rewards and actions."),
            html.P(
                "Recording has started. Episodes appear here as they finish.", className="while-recording"
            ),
            html.P(build_advice("", "it cannot record, and its workspace has no episodes yet.")),
            build_demo_buttons(),
            build_button("Add your own run or trajectories", className="primary", data_sidebar="open"),
        ),
        id="welcome",
    )
