"""The introduction to Explore, and the diagram and description of each layer."""

from typing import NamedTuple

from dash import html

from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, DIVERGING, GREY
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_attributes,
    build_button,
    build_icon,
    build_popover,
)
from rlvisitor.components.common.images import encode_svg_uri

BLUE, AMBER, GREEN = CATEGORICAL_PALETTE[:3]
Points = list[tuple[int, int]]


def _draw_dots(points: Points, colour: str, radius: float = 2.6) -> str:
    return "".join(f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{colour}"/>' for x, y in points)


def _draw_line(points: Points, colour: str = GREY, width: float = 1) -> str:
    vertices = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{vertices}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _draw_path(points: Points, colour: str) -> str:
    return _draw_line(points, colour) + _draw_dots(points, colour)


def _draw_diamonds(points: Points, colour: str) -> str:
    return "".join(f'<path d="M{x} {y - 4}l4 4-4 4-4-4z" fill="{colour}"/>' for x, y in points)


_DIVIDER = _draw_line([(60, 6), (60, 66)], width=0.5)
_SCATTER_POINTS = [(12, 20), (24, 13), (20, 31), (35, 24), (30, 45), (42, 54), (46, 40)]


class LayerHelp(NamedTuple):
    title: str
    description: str
    svg: str


LAYERS = {
    "states": LayerHelp(
        "State space",
        "Each dot is a visited state, and similar states lie close together. "
        "A line follows one episode from step to step.",
        _draw_path([(10, 52), (26, 40), (44, 36), (62, 22), (84, 16), (106, 22)], BLUE)
        + _draw_path([(13, 59), (30, 48), (48, 43), (68, 52), (88, 60), (100, 48)], AMBER),
    ),
    "decisions": LayerHelp(
        "Decision points",
        "Nearby states merge into one node, and shared transitions into one edge. "
        "Red nodes are where episodes diverge, and blue ones where they converge.",
        _draw_line([(10, 36), (44, 36)], width=5)
        + _draw_line([(44, 36), (74, 15), (106, 36)], width=3)
        + _draw_line([(44, 36), (74, 57), (106, 36)], width=1.5)
        + _draw_dots([(10, 36), (74, 15), (74, 57)], GREY, 4.5)
        + _draw_dots([(44, 36)], DIVERGING[-1], 8)
        + _draw_dots([(106, 36)], DIVERGING[0], 7),
    ),
    "activations": LayerHelp(
        "Activation mapping",
        "The left map shows the observations, and the right one the activations of one network layer. "
        "Lasso either side, then step through the checkpoints to see which states it learns to distinguish.",
        _DIVIDER
        + _draw_line([(20, 26), (96, 14)], BLUE, 0.7)
        + _draw_line([(32, 32), (104, 21)], BLUE, 0.7)
        + _draw_line([(24, 40), (88, 58)], AMBER, 0.7)
        + _draw_line([(35, 43), (99, 53)], AMBER, 0.7)
        + _draw_dots([(20, 26), (32, 32), (96, 14), (104, 21)], BLUE)
        + _draw_dots([(24, 40), (35, 43), (88, 58), (99, 53)], AMBER),
    ),
    "transitions": LayerHelp(
        "Transitions",
        "Each diamond is a step: how the state changed, and by which action. "
        "Similar changes lie together wherever they occur, and a selected one is joined to its two states.",
        _draw_dots([(12, 56), (30, 62), (52, 58), (70, 63), (108, 14), (58, 12)], GREY, 2)
        + _draw_line([(30, 62), (34, 30), (52, 58)], BLUE)
        + _draw_diamonds([(18, 18), (30, 14), (22, 29), (34, 30)], BLUE)
        + _draw_diamonds([(82, 32), (94, 28), (90, 43), (102, 40)], GREEN),
    ),
    "split": LayerHelp(
        "Split view",
        "Two maps stand side by side, each with its own filter, colour and zoom. "
        "They share the cursor and the selection.",
        _DIVIDER
        + _draw_dots(_SCATTER_POINTS[:4], BLUE)
        + _draw_dots(_SCATTER_POINTS[4:], GREY, 1.5)
        + _draw_dots([(x + 62, y) for x, y in _SCATTER_POINTS[3:]], AMBER)
        + _draw_dots([(x + 62, y) for x, y in _SCATTER_POINTS[:3]], GREY, 1.5),
    ),
}

INTRODUCTION_STEPS: tuple[tuple[str, Node | list[Node]], ...] = (
    ("Every dot is a state", "that an agent visited. Click one to see its frame, and scroll to zoom in."),
    ("Press Space to play.", "The map, the reward curve and the action chart move together."),
    (
        "Hold Shift and draw",
        ["around some states to see what sets them apart", build_advice(", then press L to label them"), "."],
    ),
    (
        "Change the layer",
        "at the top left to find decision points, or to look inside the network. The ? explains each.",
    ),
)


def build_introduction() -> html.Div:
    """Build the introduction. It is a banner and not a modal, so each step can be tried while reading."""
    steps = [html.Li([html.B(heading), " ", html.Span(text)]) for heading, text in INTRODUCTION_STEPS]
    dismiss_button = build_button("Got it", className="primary", data_intro="seen")
    return html.Div([html.Ol(steps), dismiss_button], id="introduction")


def build_layer_guide() -> Node:
    cards: list[Node] = [
        build_button(
            [
                html.Img(src=encode_svg_uri(layer.svg, 120, 72), alt=""),
                html.B(layer.title),
                html.Small(layer.description),
            ],
            className="layer-card",
            data_set={"layer": key},
        )
        for key, layer in LAYERS.items()
    ]
    tooltip = "What the layers show"
    introduction_button = build_button("Show the introduction again", className="link", data_intro="")
    return build_popover(
        html.Span(build_icon("question"), title=tooltip, role="img", **build_attributes(aria_label=tooltip)),
        [*cards, introduction_button],
        "guide",
    )
