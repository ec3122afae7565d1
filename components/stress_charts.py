"""The panel of one perturbation: its sentence, and success and return against strength."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dash import dcc, html

from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.stress_curve import StressCurve, StressPoint, sort_points
from rlvisitor.components.common.colours import OUTCOME_COLOURS
from rlvisitor.components.common.controls import Node, build_link, build_swatch
from rlvisitor.components.common.figures import GRAPH_CONFIG, Figure, build_axis, build_figure, escape_text

# The horizontal distance between two agents' points, as a fraction of that between strengths.
SERIES_OFFSET = 0.12


class StressSeries(NamedTuple):
    """One agent's curve, with its display properties."""

    curve: StressCurve
    title: str
    colour: str
    get_url: Callable[[StressPoint], str]
    """Returns the link that opens a point's episodes in Explore."""


def build_stress_panel(
    element_id: str, series: Sequence[StressSeries], condition_title: str, shows_titles: bool
) -> html.Section:
    """Build the panel of the curves of one perturbation. `element_id` is the prefix of its charts' ids."""
    curve = series[0].curve
    is_broken = any(item.curve.breaking_points for item in series)
    header = html.Header(
        [
            html.H2(curve.perturbation),
            html.Span(" · ".join(filter(None, [curve.unit, condition_title])), className="hint grow"),
            html.Span("breaks", className="tag breaks") if is_broken else None,
        ]
    )
    has_success = any(point.success_estimate for item in series for point in item.curve.ordered_points)
    charts = [
        html.Div(
            dcc.Graph(
                figure=build_stress_figure(series, is_success), config=GRAPH_CONFIG, style={"height": "100%"}
            ),
            id=f"{element_id}-{'success' if is_success else 'return'}",
            className="stress-chart",
        )
        for is_success in ((True, False) if has_success else (False,))
    ]
    summaries = [_build_summary(item, shows_titles) for item in series]
    return html.Section(
        [header, html.Div(charts, className="stress-charts"), *summaries], className="panel stress-panel"
    )


def build_stress_figure(series: Sequence[StressSeries], is_success: bool) -> Figure:
    """Build the chart of the success rate, or else of the mean return. Strengths are evenly spaced."""
    points = sort_points([point for item in series for point in item.curve.ordered_points])
    labels = [*dict.fromkeys(point.strength_text for point in points)]
    traces = [
        _build_trace(item, labels, (index - (len(series) - 1) / 2) * SERIES_OFFSET, is_success)
        for index, item in enumerate(series)
    ]
    x_axis = build_axis(
        tickvals=[*range(len(labels))],
        ticktext=[*map(escape_text, labels)],
        range=[-0.4, len(labels) - 0.6],
        showgrid=False,
        zeroline=False,
        fixedrange=True,
        automargin=True,
    )
    y_axis = (
        build_axis("success", range=[-0.06, 1.06], tickformat=".0%", fixedrange=True)
        if is_success
        else build_axis("return", fixedrange=True, automargin=True)
    )
    return build_figure(
        traces, xaxis=x_axis, yaxis=y_axis, margin={"l": 52, "r": 6, "t": 10, "b": 24}, hovermode="closest"
    )


def _build_trace(series: StressSeries, labels: list[str], offset: float, is_success: bool) -> Figure:
    points = series.curve.ordered_points
    estimates = [point.success_estimate if is_success else point.return_estimate for point in points]
    breaks = [
        point.dropped_metric == ("success" if is_success else "return")
        and point.strength in series.curve.breaking_points
        for point in points
    ]
    margins = [_get_margins(estimate) for estimate in estimates]
    formatter = format_percent if is_success else format_number
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [labels.index(point.strength_text) + offset for point in points],
        "y": [estimate and estimate.value for estimate in estimates],
        "error_y": {
            "array": [above for _, above in margins],
            "arrayminus": [below for below, _ in margins],
            "color": series.colour,
            "thickness": 1,
            "width": 0,
        },
        "line": {"color": series.colour, "width": 2},
        "marker": {
            "color": series.colour,
            "opacity": 1,
            "size": [12 if is_break else 7 for is_break in breaks],
            "line": {"color": OUTCOME_COLOURS["failure"], "width": [3 * is_break for is_break in breaks]},
        },
        "customdata": [*map(series.get_url, points)],
        "hovertext": [
            f"{escape_text(point.strength_text)}: {estimate.to_text(formatter)}<br>"
            f"Click to open {format_count(point.episodes, 'episode')} in Explore"
            if estimate
            else ""
            for point, estimate in zip(points, estimates, strict=True)
        ],
        "hoverinfo": "text",
    }


def _get_margins(estimate: Estimate | None) -> tuple[float | None, float | None]:
    if estimate is None or estimate.low is None or estimate.high is None:
        return None, None
    return estimate.value - estimate.low, estimate.high - estimate.value


def _build_summary(series: StressSeries, shows_title: bool) -> Node:
    points = series.curve.ordered_points
    title: list[Node] = [build_swatch(series.colour), html.B(f" {series.title}: ")] if shows_title else []
    links = [
        build_link(point.strength_text, series.get_url(point), tooltip=f"Open in Explore: {point.condition}")
        for point in points
        if point.episodes
    ]
    return html.Div(
        [
            html.P([*title, series.curve.sentence], className="stress-sentence"),
            *(
                html.P(f"At {point.strength_text}: {point.error}", className="error")
                for point in points
                if point.error
            ),
            html.P(["Episodes at", *links], className="hint stress-links") if links else None,
        ],
        className="stress-summary",
    )
