"""The components of the Teach page. The script assets/js/pages/feedback.mjs fills in the live panels."""

from collections.abc import Mapping, Sequence

from dash import html

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_icon_button,
    build_link,
    build_menu,
    build_panel,
)
from rlvisitor.components.common.figures import Figure, build_axis, build_chart, escape_text
from rlvisitor.components.common.player_controls import build_play_button

STEP_RATES = (1, 2, 5, 10, 15, 30)
# Offered only with a simulated trainer.
FAST_STEP_RATES = (60, 300, 1000)


def build_session_panels(
    session_id: str,
    title: str,
    description: str,
    action_names: Sequence[str],
    credit_window: tuple[float, float],
    step_rate: int,
    is_simulated: bool,
    has_probabilities: bool,
) -> Node:
    """Build the player, the action preferences and the credit window of a running session.

    Args:
        session_id: The session's id.
        title: The heading.
        description: The heading's tooltip.
        action_names: The name of each discrete action.
        credit_window: The minimum and maximum feedback delay, in seconds.
        step_rate: The default number of steps per second.
        is_simulated: Whether the session has a simulated trainer.
        has_probabilities: Whether the learner's preferences are action probabilities.
    """
    step_rates = STEP_RATES + FAST_STEP_RATES if is_simulated else STEP_RATES
    rate_labels = {str(rate): f"{format_count(rate, 'step')}/s" for rate in step_rates}
    header = [
        html.H2(title, title=description),
        html.Span("Simulated feedback", className="tag", title=description) if is_simulated else None,
        html.Span(className="grow"),
        build_button(
            "Reset",
            "Start a new session with the same settings. This session stays in the list.",
            "outline",
            data_send={"session-reset": {"session_id": session_id}},
        ),
        build_button(
            "Export", "Save the feedback as CSV", "outline", data_download=f"feedback.csv?lesson={session_id}"
        ),
        build_button(
            "Save policy",
            "Store the current policy as an agent, and record it",
            "outline",
            data_feedback="keep",
        ),
    ]
    controls = [
        build_play_button(data_feedback="play"),
        build_menu("", "pace", rate_labels, str(step_rate), "Speed"),
        html.Span(className="grow"),
        build_button(
            ["Good", html.Kbd("↑")],
            "Positive feedback (↑ or G)",
            "outline feedback-button",
            data_feedback="good",
        ),
        build_button(
            ["Bad", html.Kbd("↓")],
            "Negative feedback (↓ or B)",
            "outline feedback-button",
            data_feedback="bad",
        ),
        html.Span(className="grow"),
        build_button("Undo", "Undo your last feedback (U)", "outline", data_feedback="undo"),
    ]
    screen = [
        html.Canvas(id="session-frame"),
        html.P(id="session-caption"),
        html.P(id="session-status", role="status"),
    ]
    player_panel = html.Section(
        [html.Header(header), html.Div(screen, id="session-screen", className="live"), html.Footer(controls)],
        className="panel",
    )
    preferences_panel = _build_side_panel(
        "Action probabilities" if has_probabilities else "Action preferences",
        "at the last step",
        [html.Div(id="session-bars", className="bars actions")],
    )
    credit_panel = _build_side_panel(
        "Credit window",
        f"{credit_window[0]:g} to {credit_window[1]:g} s before the key press",
        [
            html.Canvas(id="credit-window"),
            html.P(id="session-summary"),
            html.Div(id="session-credits", className="step-cards"),
        ],
    )
    script_config = {
        "sessionId": session_id,
        "window": credit_window,
        "defaultSpeed": step_rate,
        "actions": action_names,
    }
    return html.Div(
        [player_panel, html.Div([preferences_panel, credit_panel])],
        id="session-stage",
        key=session_id,
        **build_attributes(data_setup=script_config),
    )


def build_session_row(
    session_id: str, title: str, description: str, links: Mapping[str, str], is_current: bool, is_online: bool
) -> Node:
    """Build a row of the session list. `links` maps labels to URLs. Only an online session can be opened."""
    heading = (
        build_button(title, title, "session-name", data_set={"lesson": session_id})
        if is_online
        else html.B(title, title=title)
    )
    delete_request = {"delete-request": {"ids": [session_id], "title": title}}
    return html.Div(
        [
            heading,
            build_icon_button("bin", f"Delete {title}", data_send=delete_request),
            html.Div([html.Small(description), *map(build_link, links, links.values(), strict=True)]),
        ],
        className="session-row",
        **build_attributes(aria_current="true" if is_current else None),
    )


def build_step_card(image_url: str | None, action_name: str, caption: str) -> Node:
    return html.Figure(
        [html.Img(src=image_url, alt="") if image_url else None, html.B(action_name), html.Small(caption)]
    )


def build_returns_figure(
    returns_by_title: Mapping[str, Sequence[float]], colour_indices: Mapping[str, int], highlight_first: bool
) -> Figure:
    """Build the learning curve of each session. `colour_indices` maps a title to its index in the palette."""
    traces = [
        {
            "x": [*range(1, len(returns) + 1)],
            "y": returns,
            "name": escape_text(title),
            "mode": "lines+markers" if len(returns) < 60 else "lines",
            "marker": {"size": 4},
            "line": {
                "color": CATEGORICAL_PALETTE[colour_indices[title] % len(CATEGORICAL_PALETTE)],
                "width": 2.5 if highlight_first and index == 0 else 1.3,
            },
        }
        for index, (title, returns) in enumerate(returns_by_title.items())
    ]
    episode_count = max(5, *map(len, returns_by_title.values()))
    figure = build_chart(
        traces,
        build_axis("Episode", range=[0.5, episode_count + 0.5], dtick=1 if episode_count < 15 else None),
        build_axis("Return"),
    )
    figure["layout"] |= {"legend": {"font": {"size": 10}}, "margin": {"l": 56, "r": 12, "t": 10, "b": 36}}
    return figure


def _build_side_panel(title: str, hint: str, content: list[Node]) -> Node:
    return build_panel(title, html.Div(content, className="live"), hint=hint)
