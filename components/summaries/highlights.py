"""The tabs, clip cards and rule rows of the Highlights page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dash import html

from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.components.common.colours import GREY
from rlvisitor.components.common.controls import Node, build_clip_image, build_link
from rlvisitor.components.common.images import encode_svg_uri

WIDTH, HEIGHT = 160, 30


class ClipCard(NamedTuple):
    rank: int
    caption: str
    action: str
    importance: float
    curve: Sequence[float]
    """The importance of each step."""
    highlight_index: int
    """The index of the important step in `curve`."""
    video_url: str | None
    explore_url: str


def build_summary_tabs(prefix: str, current: str) -> html.Div:
    """Build the Policy and Objective tabs. `current` is the title of the active one."""
    links = [
        build_link(
            title, prefix + path, "", data_page=path, aria_current="page" if title == current else None
        )
        for title, path in (("Policy", "highlights"), ("Objective", "highlights/objective"))
    ]
    return html.Div(links, className="tabs")


def build_clip_card(card: ClipCard, max_importance: float, colour: str) -> html.A:
    """Build a clip's card. `max_importance` is the scale that all curves of one agent share."""
    x = np.linspace(3, WIDTH - 3, len(card.curve)) if len(card.curve) > 1 else np.array([WIDTH / 2])
    y = HEIGHT - 3 - (HEIGHT - 7) * np.clip(np.nan_to_num(np.divide(card.curve, max_importance or 1)), 0, 1)
    points = "L".join(f"{point_x:.1f},{point_y:.1f}" for point_x, point_y in zip(x, y, strict=True))
    marker_x, marker_y = x[card.highlight_index], y[card.highlight_index]
    shapes = (
        f'<path d="M{points}" stroke="{GREY}" stroke-width="1.2"/>'
        f'<circle cx="{marker_x:.1f}" cy="{marker_y:.1f}" r="3" fill="{colour}"/>'
    )
    return build_link(
        [
            build_clip_image(card.video_url, card.caption),
            html.Img(src=encode_svg_uri(shapes, WIDTH, HEIGHT), alt="", className="curve"),
            html.Div(
                [
                    html.B(f"{card.rank}. {card.action}".strip()),
                    html.Span(format_number(card.importance), title="Importance"),
                ],
                className="flex-between",
            ),
            html.Small(card.caption),
        ],
        card.explore_url,
        "clip",
        "Open these steps in Explore",
    )


def build_rule_row(
    text: str, coverage: float, agreement: float, base_rate: float, explore_url: str, colour: str
) -> Node:
    """Build a rule's row. `coverage`, `agreement` and `base_rate` are fractions, as in `RuleDescription`."""
    bar = html.Span(html.I(style={"width": f"{agreement:.1%}", "background": colour}), className="agreement")
    statistics = f"{format_percent(coverage)} of steps · agreement {format_percent(agreement)}"
    if coverage < 1:
        statistics += f", against a base rate of {format_percent(base_rate)}"
    return build_link(
        [html.Span(text), bar, html.Small(statistics)], explore_url, "sentence", "Open these steps in Explore"
    )
