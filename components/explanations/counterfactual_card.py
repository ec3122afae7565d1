"""The card of a counterfactual: the change, the resulting action, and the nearest recorded state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.components.common.controls import Node, build_advice, build_button, build_link
from rlvisitor.components.common.images import encode_data_uri, encode_png

MAX_ROWS = 8
IMAGE_CAPTIONS: tuple[Any, ...] = (
    "Original",
    "Changed",
    [html.Span("brighter", className="brighter"), " ", html.Span("darker", className="darker")],
)


class StateLink(NamedTuple):
    """A link to a recorded state, with a thumbnail."""

    caption: str
    image_url: str | None
    url: str


def build_counterfactual_card(
    title: str,
    summary: str,
    changes: Sequence[tuple[str, float, float, float]],
    images: Sequence[Array],
    original: StateLink,
    nearest: StateLink | None,
) -> html.Div:
    """Build the card of one counterfactual.

    Args:
        title: The greedy and the target action.
        summary: The result of the search.
        changes: For each changed feature, its name, its values before and after, and their difference in
            standard deviations. Largest first.
        images: The result of `render_image_diff`, or nothing.
        original: The state that was changed.
        nearest: The nearest recorded state with the target action.
    """
    max_change = max((abs(change[3]) for change in changes), default=1)
    rows = [
        html.Tr(
            [
                html.Td(name, title=name),
                html.Td(format_number(before)),
                html.Td(format_number(after)),
                html.Td(f"{change:+.2f} σ", style={"--share": f"{abs(change) / max_change:.0%}"}),
            ]
        )
        for name, before, after, change in changes[:MAX_ROWS]
    ]
    headers = [
        html.Th(),
        html.Th("original"),
        html.Th("changed"),
        html.Th("change", title="In standard deviations of the feature's recorded values"),
    ]
    figures = [
        html.Figure(
            [
                html.Img(src=encode_data_uri(encode_png(image), "png"), alt=""),
                html.Figcaption(html.Small(caption)),
            ]
        )
        for image, caption in zip(images, IMAGE_CAPTIONS, strict=False)
    ]
    if len(changes) > MAX_ROWS:
        summary += f" {len(changes) - MAX_ROWS} more features change by less."
    nearest_link = (
        _build_state_link(nearest) if nearest else html.Small("No recorded state with that action was found.")
    )
    return html.Div(
        [
            html.B(title),
            html.Table([html.Thead(html.Tr(headers)), html.Tbody(rows)]) if rows else None,
            html.Div(figures, className="changed-images") if figures else None,
            html.P(summary, className="hint result-text"),
            html.Div([_build_state_link(original), nearest_link], className="state-links"),
        ],
        className="counterfactual",
    )


def build_train_generator_prompt(agent_id: str, is_training: bool, is_retraining: bool) -> Node:
    """Build the button that trains the agent's generator, or a status line while `is_training`."""
    if is_training:
        return html.P(
            "The generator is being trained. Its progress is at the top.", className="hint generator-prompt"
        )
    train_button = build_button(
        "Train on the new episodes too" if is_retraining else "Train the generator",
        className="primary",
        data_send={"generator-request": {"agent": agent_id}},
    )
    hint = build_advice("Up to nine minutes, in the background.", "it trains no generator.")
    return html.Div([train_button, html.Span(hint, className="hint")], className="generator-prompt")


def _build_state_link(link: StateLink) -> Node:
    thumbnail = html.Img(src=link.image_url, alt="") if link.image_url else None
    return build_link([thumbnail, html.Small(link.caption)], link.url, "")
