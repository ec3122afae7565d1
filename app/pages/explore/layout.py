"""The static layout of Explore's four panels. Callbacks and the player script fill them."""

from dash import dcc, html

from rlvisitor.analysis.embedding.decision_points import DEFAULT_RADIUS
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.environment_select import build_default_environment_attribute
from rlvisitor.app.pages.explore import label_dialog, labels, query_bar, side_panel
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_icon_button,
    build_menu,
    build_placeholder,
    build_popover,
    build_segmented_control,
    build_switch,
)
from rlvisitor.components.common.figures import GRAPH_CONFIG, build_blank_figure
from rlvisitor.components.common.player_controls import build_player_controls
from rlvisitor.components.embedding.help import LAYERS, build_introduction, build_layer_guide

TRACE_LENGTHS = {
    str(length): f"{length} steps" if length else "none" for length in (0, 5, 10, 20, 50, 100, 250, 1000)
}
STRIDES = {
    "1": "1 step",
    "10": "10 steps",
    "100": "100 steps",
    "1000": "1,000 steps",
    "reward": "reward",
    "episode": "episode",
    "agent": "agent",
}
EXPORTS = (
    ("map", "Map", "The maps as they are zoomed and coloured, with their legends", ("png", "svg")),
    ("reward", "Reward", "The reward view", ("png", "svg")),
    ("step", "Step", "This step's image, with any attribution, and its action chart", ("png", "svg")),
    ("clip", "Clip", "This episode, as far as the reward view shows it", ("gif", "mp4")),
    ("steps", "Steps", "The selected steps, or all that are shown", ("csv", "parquet")),
)
STORE_IDS = (
    "map-size", "map-data", "map2-size", "map2-data", "map-menus-shown", "map-all",
    "fidelity-step", "counterfactual-step", "drawn-selection", "reward-data", "menus-shown",
)  # fmt: skip
MERGE_RADII = {
    str(fraction): f"{fraction:.1%} of the map"
    for fraction in (0.005, 0.01, DEFAULT_RADIUS, 0.025, 0.04, 0.08)
}


def build_layout(context: DashboardContext) -> Node:
    stores = [dcc.Store(name) for name in STORE_IDS]
    return html.Div(
        [
            html.Div(
                [build_introduction(), _build_embedding_panel(context), _build_reward_panel()],
                className="column wide",
            ),
            html.Div([_build_detail_panel(), side_panel.build_layout()], className="column"),
            label_dialog.build_dialog(context),
            *stores,
        ],
        id="explore",
        **build_default_environment_attribute(context),
    )


def _build_embedding_panel(context: DashboardContext) -> html.Section:
    tools = [
        ("pan", "Pan", "Drag to pan, scroll to zoom (or + and −)"),
        ("lasso", "Lasso", "Draw around states to select them (or hold Shift)"),
    ]
    display_menu = build_popover(
        "Display",
        [
            html.P("Zooming in adds detail: density first, then paths, then frames.", className="hint"),
            html.Div(
                [
                    build_switch("Paths", "paths", "Join consecutive states"),
                    build_switch("Thumbnails", "thumbnails", "Show frames when few states are in view"),
                ],
                className="chips",
            ),
            html.P("Traces show the steps before and after the cursor.", className="hint"),
            build_menu("Past trace", "past", TRACE_LENGTHS, "20"),
            build_menu("Future trace", "future", TRACE_LENGTHS, "20"),
            html.P("Decision points merge nearby states into one node.", className="hint"),
            build_menu("Merge radius", "merge", MERGE_RADII, str(DEFAULT_RADIUS)),
            build_menu("Background states", "under", {"false": "hidden", "true": "shown"}, "false"),
        ],
    )
    layers = {key: layer.title for key, layer in LAYERS.items()}
    header = html.Header(
        [
            html.Div(build_menu("", "layer", layers, "states", "What the map shows"), id="layer-menu"),
            build_layer_guide(),
            html.Div(id="map-menus", className="menus grow"),
            build_segmented_control("tool", tools, "pan"),
            labels.build_label_menu(context),
            display_menu,
            build_icon_button(
                "fit", "Fit the whole map (0, or double-click it)", data_set={"zoom": None, "zoom2": None}
            ),
        ]
    )
    stage = html.Div(
        [
            _build_pane("map"),
            _build_pane("map2"),
            html.Canvas(id="map-overlay"),
            html.Div(id="map-hover", hidden=True),
        ],
        id="map-panes",
    )
    sidebar = html.Aside(
        [
            html.Div(id="selection"),
            html.Div(id="contrast"),
            html.Div(id="legend"),
            html.Div(id="legend2"),
            html.Div([html.Span("past"), html.Span("future")], id="trace-key", className="hint"),
            build_button("Can I trust this map?", className="disclosure", data_toggle={"fidelity": "true"}),
            html.Div(id="fidelity"),
        ],
        id="map-side",
    )
    return html.Section(
        [header, query_bar.build_layout(), html.Div([stage, sidebar], className="panel-body")],
        id="map-panel",
        className="panel",
    )


def _build_pane(pane_id: str) -> html.Div:
    graph = dcc.Graph(
        pane_id,
        figure=build_blank_figure(),
        config=GRAPH_CONFIG | {"scrollZoom": True},
        responsive=True,
        className="plot",
    )
    stage = html.Div(
        [graph, html.Div(id=f"{pane_id}-status", className="status")],
        id=f"{pane_id}-stage",
        className="stage",
    )
    return html.Div([html.Div(id=f"{pane_id}-bar", className="pane-bar"), stage], className="pane")


def _build_reward_panel() -> html.Section:
    drag_modes = [
        ("zoom", "Zoom", "Drag across the chart to zoom in time"),
        ("mark", "Highlight", "Drag over values or time to draw those states as squares on the map"),
        ("hide", "Hide", "Drag over values or time to hide those states"),
    ]
    header = html.Header(
        [
            html.H2("Reward"),
            html.Div(id="reward-menus", className="menus grow"),
            build_segmented_control("drag", drag_modes, "zoom"),
            html.Div(id="range-form"),
            build_icon_button(
                "fit", "Show all episodes (or double-click the chart)", data_set={"window": None}
            ),
        ]
    )
    chart = html.Div(
        [
            dcc.Graph(
                "reward", figure=build_blank_figure(), config=GRAPH_CONFIG, responsive=True, className="plot"
            ),
            html.Div(id="reward-cursor", hidden=True),
        ],
        id="reward-stage",
    )
    buttons = html.Div(
        [
            *build_player_controls(),
            build_menu("Step by", "stride", STRIDES, "1"),
            html.Span(
                build_button(
                    "Find critical step",
                    "Find the last step at which another action avoids this failure",
                    "outline",
                    data_critical="",
                ),
                id="critical-button",
            ),
            html.Span(id="reward-caption", className="hint grow"),
            build_popover("Export", [_build_export_row(*row) for row in EXPORTS], "upward"),
        ],
        id="player-controls",
    )
    return html.Section(
        [header, chart, html.Div(id="rescue-curve"), html.Div(id="time-slider"), buttons],
        id="reward-panel",
        className="panel",
    )


def _build_export_row(kind: str, title: str, tooltip: str, formats: tuple[str, ...]) -> html.Div:
    buttons = [
        build_button(
            suffix.upper() if len(suffix) < 4 else suffix.title(),
            tooltip,
            "outline",
            data_export=f"{kind}.{suffix}",
        )
        for suffix in formats
    ]
    return html.Div([html.Span(title, className="grow", title=tooltip), *buttons], className="flex-between")


def _build_detail_panel() -> html.Section:
    image_modes = [
        ("frame", "Frame", "The rendered environment"),
        ("observation", "Observation", "The input of the agent's network"),
    ]
    header = html.Header(
        [
            html.H2("Step"),
            html.Span(id="step-number", className="grow"),
            build_segmented_control("picture", image_modes, "frame"),
        ]
    )
    return html.Section(
        [header, build_placeholder("step-detail", "Fetching the step"), html.Div(id="explain-menus")],
        id="detail-panel",
        className="panel",
    )
