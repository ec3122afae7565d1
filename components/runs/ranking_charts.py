"""The interval plot, the performance profiles and the probabilities of improvement of run groups."""

from collections.abc import Mapping, Sequence

from dash import html

from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.runs.ranking.comparison import GroupStatistics, PairComparison
from rlvisitor.components.common.colours import hex_to_rgb
from rlvisitor.components.common.controls import Node, build_link, build_swatch
from rlvisitor.components.common.figures import Figure, build_axis, build_chart, escape_text, list_ticks

# The interval plot extends this fraction of the range of the scores beyond them, and clips wider intervals.
MAX_AXIS_MARGIN = 0.25
MAX_PROFILE_BANDS = 4
MAX_TICK_INTERVALS = 8

type RunMark = tuple[float, str, str | None]
"""A run's score, its tooltip, and the URL of its checkpoint if it has one."""


def build_interval_plot(
    groups: Sequence[GroupStatistics], marks: Mapping[str, Sequence[RunMark]], colours: Mapping[str, str]
) -> Node:
    """Build a row for each group, with its IQM, both intervals, and a mark for each run."""
    scores = [mark[0] for group in groups for mark in marks[group.name]]
    bounds = [end for group in groups for end in (group.iqm.low, group.iqm.high) if end is not None]
    margin = MAX_AXIS_MARGIN * (max(scores) - min(scores))
    axis = max(min(scores + bounds), min(scores) - margin), min(max(scores + bounds), max(scores) + margin)
    cells: list[Node] = []
    for group in groups:
        shapes = [
            _build_bar(group.iqm, axis, "interval-line"),
            _build_bar(group.percentile_iqm, axis, "interval-bar"),
            *(_build_run_mark(mark, axis) for mark in marks[group.name]),
            html.I(className="interval-point", style={"left": _format_position(group.iqm.value, axis)}),
        ]
        label = [
            build_swatch(colours[group.name]),
            html.B(group.name, title=group.name),
            html.Small(format_count(sum(group.run_counts), "run")),
        ]
        cells += [
            html.Div(label, className="interval-label"),
            html.Div(shapes, className="interval-track", style={"color": colours[group.name]}),
            html.Div(group.iqm.to_text(), className="interval-value"),
        ]
    return _build_plot(
        cells, {tick: format_number(tick) for tick in list_ticks(*axis, MAX_TICK_INTERVALS)}, axis
    )


def build_improvement_plot(pairs: Sequence[PairComparison], colours: Mapping[str, str]) -> Node:
    """Build a row for each pair, with its probability of improvement and whether that is established."""
    cells: list[Node] = []
    for pair in pairs:
        probability, name = pair.probability_of_improvement, f"{pair.first} over {pair.second}"
        shapes = [
            html.I(className="interval-reference"),
            _build_bar(probability, (0, 1), "interval-bar"),
            html.I(className="interval-point", style={"left": _format_position(probability.value, (0, 1))}),
        ]
        status = "established" if pair.is_established else "not established"
        tooltip = f"p = {pair.p_value:.2g}, or {pair.adjusted_p_value:.2g} adjusted for all pairs."
        if pair.required_runs:
            tooltip += f" About {pair.required_runs:,} runs per group would decide this pair."
        label = [html.B(pair.first), html.Small("over"), html.B(pair.second)]
        value = [probability.to_text(format_percent), build_status_tag(status, pair.is_established, tooltip)]
        cells += [
            html.Div(label, className="interval-label", title=name),
            html.Div(shapes, className="interval-track", style={"color": colours[pair.first]}),
            html.Div(value, className="interval-value"),
        ]
    return _build_plot(cells, {tick: format_percent(tick) for tick in (0, 0.5, 1)}, (0, 1))


def build_status_tag(text: str, is_established: bool, tooltip: str) -> Node:
    return html.Span(text, className="tag" if is_established else "tag uncertain", title=tooltip)


def build_profile_figure(
    groups: Sequence[GroupStatistics], colours: Mapping[str, str], score_title: str
) -> Figure:
    """Build each group's performance profile, with bands for the first `MAX_PROFILE_BANDS`."""
    thresholds = [threshold for group in groups for threshold in group.profile.thresholds]
    margin = 0.04 * (max(thresholds) - min(thresholds)) or 1
    start, end = min(thresholds) - margin, max(thresholds) + margin
    bands: list[Figure] = []
    lines: list[Figure] = []
    for index, group in enumerate(groups):
        profile, name = group.profile, escape_text(group.name)
        common = {"x": [start, *profile.thresholds, end], "mode": "lines", "legendgroup": name}
        if index < MAX_PROFILE_BANDS:
            band = common | {"line": {"shape": "hv", "width": 0}, "hoverinfo": "skip", "showlegend": False}
            fill_colour = "rgba({},{},{},0.13)".format(*hex_to_rgb([colours[group.name]])[0])
            bands += [
                band | {"y": [1, *profile.low, 0]},
                band | {"y": [1, *profile.high, 0], "fill": "tonexty", "fillcolor": fill_colour},
            ]
        lines.append(
            common
            | {
                "y": [1, *profile.fractions, 0],
                "name": name,
                "line": {"shape": "hv", "width": 2, "color": colours[group.name]},
                "hovertemplate": "%{y:.0%} of runs above %{x:.4g}",
            }
        )
    return build_chart(
        bands + lines,
        build_axis(f"{score_title} τ", range=[start, end], zeroline=False),
        build_axis("runs with a score above τ", range=[-0.03, 1.03], tickformat=".0%"),
    )


def _build_plot(cells: list[Node], ticks: Mapping[float, str], axis: tuple[float, float]) -> Node:
    labels = [html.Small(text, style={"left": _format_position(tick, axis)}) for tick, text in ticks.items()]
    return html.Div([*cells, html.Div(labels, className="interval-axis")], className="interval-plot")


def _build_bar(estimate: Estimate, axis: tuple[float, float], class_name: str) -> Node:
    if estimate.low is None or estimate.high is None:
        return None
    low, high = (_format_position(end, axis) for end in (estimate.low, estimate.high))
    return html.I(className=class_name, style={"left": low, "right": f"calc(100% - {high})"})


def _build_run_mark(mark: RunMark, axis: tuple[float, float]) -> Node:
    score, tooltip, url = mark
    link = build_link("", url, "", aria_label=tooltip) if url else None
    return html.Span(
        link, className="interval-run", title=tooltip, style={"left": _format_position(score, axis)}
    )


def _format_position(value: float, axis: tuple[float, float]) -> str:
    low, high = axis
    return f"{min(max((value - low) / (high - low), 0), 1) if low < high else 0.5:.2%}"
