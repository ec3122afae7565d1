"""The return table, cumulative reward chart and disagreement cards of the Compare page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dash import html

from rlvisitor.analysis.core.arrays import Array, get_evenly_spaced_indices
from rlvisitor.analysis.core.episode import zero_out_non_finite
from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.success.outcome import Outcome, OutcomeSummary
from rlvisitor.analysis.diagnosis.return_statistics import ReturnComparison, format_returns
from rlvisitor.analysis.diagnosis.success_statistics import SuccessComparison
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_clip_image,
    build_link,
    build_swatch,
)
from rlvisitor.components.common.figures import (
    TEXT_COLOUR,
    TIME_AXIS_ANNOTATION,
    build_axis,
    build_figure,
    escape_text,
)
from rlvisitor.components.common.images import encode_svg_uri

# The strip plot's size, in pixels.
WIDTH, HEIGHT, PADDING = 420, 26, 6
MAX_STRIP_POINTS = 200
MAX_LINE_POINTS = 1500
RATE_OUTCOMES: tuple[Outcome, ...] = ("success", "failure", "timeout")
INTERVAL_TOOLTIP = "95% confidence interval, with an allowance for a failure that no episode has shown"


class ScoreRow(NamedTuple):
    title: str
    colour: str
    episode_count: int
    returns: Sequence[float]
    mean: Estimate | None
    iqm: Estimate | None
    outcomes: OutcomeSummary | None = None
    condition: str = ""
    """The title of the row's condition, if the rows' conditions differ."""


class DisagreementCard(NamedTuple):
    rank: int
    caption: str
    sides: Sequence[tuple[str, str, str, float | None]]
    """Each agent's title, colour, action and return. The return is None without a rollout."""
    video_url: str | None
    explore_url: str


def build_score_table(score_rows: Sequence[ScoreRow]) -> Node:
    """Build a table of return statistics and outcome rates, with a strip plot per agent on a shared scale."""
    all_returns = [value for row in score_rows for value in row.returns]
    low, high = min(all_returns, default=0), max(all_returns, default=0)
    scale = html.Div(
        [html.Span(format_number(low)), html.Span("each episode's return"), html.Span(format_number(high))],
        className="flex-between",
    )
    sources = dict.fromkeys(
        row.outcomes.source_text for row in score_rows if row.outcomes and row.outcomes.sources
    )
    rate_outcomes = RATE_OUTCOMES if sources else ()
    headers = [
        html.Th("Agent"),
        html.Th("Episodes"),
        *(html.Th(f"{outcome.capitalize()} (95%)") for outcome in rate_outcomes),
        html.Th("Mean (95%)", title=INTERVAL_TOOLTIP),
        html.Th("Interquartile mean (95%)", title=INTERVAL_TOOLTIP),
        html.Th(scale if all_returns else None),
    ]
    table_rows = [
        html.Tr(
            [
                html.Td(
                    [build_swatch(row.colour), " ", row.title, html.Small(row.condition or None)],
                    title=", ".join(filter(None, (row.title, row.condition))),
                ),
                html.Td(f"{row.episode_count:,}"),
                *(_build_rate_cell(row.outcomes, outcome) for outcome in rate_outcomes),
                _build_estimate_cell(row.mean),
                _build_estimate_cell(row.iqm),
                html.Td(
                    html.Img(
                        src=_render_strip_plot(row, low, high), alt="", title=format_returns(row.returns)
                    )
                    if row.returns
                    else html.Small("No rewards were recorded.")
                ),
            ]
        )
        for row in score_rows
    ]
    caption = html.Caption(f"Outcomes are from {'; '.join(sources)}.") if sources else None
    return html.Table([caption, html.Thead(html.Tr(headers)), html.Tbody(table_rows)], className="scores")


def build_comparison_row(
    summary: str,
    titles: tuple[str, str],
    comparison: ReturnComparison | None,
    success: SuccessComparison | None = None,
) -> Node:
    """Show `summary`, and the statistics of the tests from the side of the agent with the higher estimate."""
    evidence = []
    if comparison and not comparison.tied:
        is_first_higher = comparison.difference.value >= 0
        oriented = comparison if is_first_higher else comparison.reversed
        pairing = (
            f"Paired on {format_count(comparison.episodes, 'seed')}"
            if comparison.paired
            else "Not paired: too few shared seeds"
        )
        # A sample that is too small for an interval of the mean gets only the observed fraction.
        wins_text = (
            f"in {oriented.wins.value:.0%} of these pairs of episodes"
            if oriented.difference.low is None
            else f"with probability {oriented.wins.to_text('{:.0%}'.format)}"
        )
        evidence.append(
            f"{titles[not is_first_higher]} has the higher return {wins_text}, "
            f"and its mean is higher by {oriented.difference.to_text()}. {pairing}."
        )
    if success and success.difference.value:
        is_first_higher = success.difference.value > 0
        difference = success.difference if is_first_higher else success.difference.subtract_from(0)
        evidence.append(
            f"The success rate of {titles[not is_first_higher]} is higher by "
            f"{difference.to_text(lambda rate: f'{100 * rate:.0f}')} percentage points, "
            + ("p < 0.001." if success.adjusted_p_value < 0.001 else f"p = {success.adjusted_p_value:.2g}.")
        )
    return html.Div(
        [html.P(summary), html.Small(" ".join(evidence)) if evidence else None],
        className="pair-comparison",
        **build_attributes(data_significant=bool(comparison and comparison.is_significant)),
    )


def build_cumulative_reward_figure(
    rewards: Mapping[str, Array], colours: Sequence[str], divergence_step: int | None, length: int
) -> dict[str, Any]:
    """Plot the cumulative sum of each named array of `rewards` over `length` steps.

    A dotted line marks `divergence_step`.
    """
    lines, end_markers = [], []
    for (name, episode_rewards), colour in zip(rewards.items(), colours, strict=True):
        steps = get_evenly_spaced_indices(len(episode_rewards), MAX_LINE_POINTS)
        cumulative_rewards = zero_out_non_finite(episode_rewards).cumsum()[steps]
        lines.append(
            {
                "x": steps,
                "y": cumulative_rewards,
                "name": escape_text(name),
                "mode": "lines",
                "line": {"color": colour, "width": 2},
                "hoverinfo": "none",
            }
        )
        # Where lines coincide, only the marker shows that one episode has ended.
        end_markers.append(
            {
                "x": steps[-1:],
                "y": cumulative_rewards[-1:],
                "mode": "markers",
                "cliponaxis": False,
                "marker": {"color": colour, "size": 7},
                "hoverinfo": "skip",
            }
        )
    divergence_line = {
        "type": "line",
        "yref": "paper",
        "x0": divergence_step,
        "x1": divergence_step,
        "y0": 0,
        "y1": 1,
        "line": {"color": TEXT_COLOUR, "width": 1, "dash": "dot"},
    }
    return build_figure(
        lines + end_markers,
        xaxis=build_axis(
            range=[0, max(length - 1, 1)],
            fixedrange=True,
            showgrid=False,
            tickformat=",",
            dtick=1 if length < 20 else None,
        ),
        annotations=[TIME_AXIS_ANNOTATION],
        yaxis=build_axis("Return", fixedrange=True, minexponent=2, ticklabelstandoff=4),
        margin={"l": 60, "r": 52, "t": 6, "b": 20},
        shapes=[] if divergence_step is None else [divergence_line],
    )


def build_disagreement_card(card: DisagreementCard) -> Node:
    sides = [
        html.Div(
            [
                html.Small([build_swatch(colour), " ", title], title=title),
                html.B(action, title=action),
                html.Small("no rollout" if clip_return is None else f"return {format_number(clip_return)}"),
            ]
        )
        for title, colour, action, clip_return in card.sides
    ]
    return build_link(
        [
            build_clip_image(card.video_url, card.caption),
            html.Div(sides, className="pair"),
            html.Small(f"{card.rank}. {card.caption}"),
        ],
        card.explore_url,
        "clip divergence",
        "Open this step in Explore",
    )


def _build_estimate_cell(
    estimate: Estimate | None, formatter: Callable[[float], str] = format_number
) -> html.Td:
    if estimate is None:
        return html.Td("–")
    if estimate.low is not None and estimate.high is not None:
        detail = f"{formatter(estimate.low)} to {formatter(estimate.high)}"
    elif estimate.more_episodes_needed:
        detail = f"interval needs {estimate.more_episodes_needed} more"
    else:
        detail = "no interval: tied returns"
    return html.Td([html.B(formatter(estimate.value)), " ", html.Small(detail)])


def _build_rate_cell(outcomes: OutcomeSummary | None, outcome: Outcome) -> html.Td:
    rate = outcomes.estimate_rate(outcome) if outcomes else None
    return _build_estimate_cell(rate, format_percent) if rate else html.Td(html.Small("unknown"))


def _render_strip_plot(row: ScoreRow, low: float, high: float) -> str:
    """Return an SVG data URI with a point per episode, over the confidence interval of the mean."""

    def scale_to_x(value: float) -> float:
        fraction = (value - low) / (high - low) if high > low else 0.5
        return round(PADDING + (WIDTH - 2 * PADDING) * fraction, 1)

    shapes = ""
    if row.mean:
        if row.mean.low is not None and row.mean.high is not None:
            path = f"M{scale_to_x(row.mean.low)},{HEIGHT / 2}H{scale_to_x(row.mean.high)}"
            shapes += f'<path d="{path}" stroke="{row.colour}40" stroke-width="18" stroke-linecap="butt"/>'
        path = f"M{scale_to_x(row.mean.value)},3V{HEIGHT - 3}"
        shapes += f'<path d="{path}" stroke="{row.colour}" stroke-width="2.5"/>'
    for index, value in enumerate(sorted(row.returns)[:: 1 + len(row.returns) // MAX_STRIP_POINTS]):
        y = HEIGHT / 2 + (index % 3 - 1) * 4
        shapes += f'<circle cx="{scale_to_x(value)}" cy="{y}" r="2.4" fill="{row.colour}" opacity=".8"/>'
    return encode_svg_uri(shapes, WIDTH, HEIGHT)
