"""The cards of the demonstrations, and the chart of the learner's belief after each."""

from collections.abc import Sequence

import numpy as np
from dash import dcc, html

from rlvisitor.components.common.colours import GREY
from rlvisitor.components.common.controls import Node, build_clip_image, build_link
from rlvisitor.components.common.figures import GRAPH_CONFIG, build_axis, build_chart
from rlvisitor.components.common.images import encode_svg_uri

TRUE_OBJECTIVE_COLOUR = "#5b7cfa"
WIDTH, HEIGHT = 200, 40


def build_belief_chart(
    prior: float, selected_beliefs: Sequence[float], random_beliefs: Sequence[float]
) -> dcc.Graph:
    """Plot the belief in the true objective from `prior` on, for selected and random demonstrations."""
    traces = [
        {"y": [prior, *beliefs], "name": name, "mode": "lines+markers", "line": {"color": colour}}
        for name, beliefs, colour in (
            ("These demonstrations", selected_beliefs, TRUE_OBJECTIVE_COLOUR),
            ("Random baseline", random_beliefs, GREY),
        )
    ]
    figure = build_chart(
        traces,
        build_axis("Demonstrations seen", dtick=1),
        build_axis("Belief in the true objective", tickformat=".0%", range=[-0.04, 1.06]),
    )
    return dcc.Graph(
        figure=figure, config=GRAPH_CONFIG, responsive=True, style={"height": "clamp(220px, 32vh, 380px)"}
    )


def build_demonstration_card(
    rank: int, caption: str, image_url: str | None, beliefs: Sequence[float], explore_url: str | None
) -> Node:
    """Build a card with a bar for the belief in each candidate objective, the true one first."""
    bar_spacing, heights = WIDTH / len(beliefs), HEIGHT * np.divide(beliefs, max(beliefs))
    bars = "".join(
        f'<rect x="{index * bar_spacing:.1f}" y="{HEIGHT - height:.1f}" width="{bar_spacing * 0.8:.1f}" '
        f'height="{height:.1f}" fill="{GREY if index else TRUE_OBJECTIVE_COLOUR}"/>'
        for index, height in enumerate(heights.clip(0.6))
    )
    content = [
        build_clip_image(image_url, caption),
        html.Img(src=encode_svg_uri(bars, WIDTH, HEIGHT), alt="", className="curve"),
        html.Div([html.B(f"{rank}. {caption}"), html.Span(f"{beliefs[0]:.0%}")], className="flex-between"),
    ]
    if explore_url:
        return build_link(content, explore_url, "clip", "Open it in Explore")
    return html.Div(content, className="clip")
