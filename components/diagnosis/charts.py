"""The figure of an experiment's `Chart`."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle

from dash import html

from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Coordinate, Marker, Series
from rlvisitor.components.common.colours import GREY, OUTCOME_COLOURS, hex_to_rgb
from rlvisitor.components.common.controls import Node, build_swatch
from rlvisitor.components.common.figures import TEXT_COLOUR, Figure, build_axis, build_figure, escape_text

COLOURS_BY_ROLE = {
    "bad": (OUTCOME_COLOURS["failure"], "#e69f00", "#a3426b"),
    "good": (OUTCOME_COLOURS["success"], "#44bbaa", "#6cc4ee"),
    "neutral": ("#6a7ff0", "#009e73", "#cc79a7", "#8fb339", "#b07d48", "#5a7a9a"),
}
# The number of characters that fit along a horizontal axis.
MAX_AXIS_CHARACTERS = 44
MAX_TICK_LENGTH = 32
# In pixels.
MIN_HEIGHT, BAR_HEIGHT, AXIS_HEIGHT, LABEL_HEIGHT = 190, 16, 50, 12

_Locator = Callable[[Coordinate], float]


def build_chart_element(chart: Chart, build_graph: Callable[[Figure], Node]) -> html.Div:
    """Build a chart with its title and legend, which are HTML so that they wrap without shrinking the plot.

    Args:
        build_graph: Returns the element that displays a figure at the size of its parent.
    """
    legend = [
        html.Span([build_swatch(colour), series.name])
        for series, colour in zip(chart.series, _assign_colours(chart.series), strict=True)
    ]
    bar_count = len(_list_categories(chart)) * (len(chart.series) if _has_shared_x(chart) else 1)
    height = max(MIN_HEIGHT, AXIS_HEIGHT + BAR_HEIGHT * bar_count if chart.kind == "bar" else 0)
    return html.Div(
        [
            html.H3(chart.y_title),
            html.Div(
                build_graph(build_chart_figure(chart)), style={"height": f"{height}px"}, className="graph"
            ),
            html.Div(legend, className="chart-legend") if len(legend) > 1 else None,
        ],
        className="diagnosis-chart",
    )


def build_chart_figure(chart: Chart) -> Figure:
    """Build an SVG figure. Bars over named categories are horizontal, so that long names fit."""
    categories = _list_categories(chart)
    is_horizontal = chart.kind == "bar" and bool(categories)
    x_key, y_key = "yx" if is_horizontal else "xy"

    # Plotly would take a category such as "0.5" for a number, so categories are plotted by index.
    def locate_x(x: Coordinate) -> float:
        return categories.index(x) if categories else float(x)

    traces = [
        trace
        for series, colour in zip(chart.series, _assign_colours(chart.series), strict=True)
        for trace in _build_traces(chart, series, colour, locate_x, x_key, y_key)
    ]
    lines = [
        (x_key, locate_x(marker.value), marker)
        if marker.axis == "x"
        else (y_key, float(marker.value), marker)
        for marker in chart.markers
        if _is_drawable(marker, categories)
    ]
    common = {"fixedrange": True, "automargin": True}
    labels, unit = [*map(_format_coordinate, categories)], ""
    if not is_horizontal:
        labels, unit = _split_common_unit(labels)
    x_title = "" if is_horizontal else f"{chart.x_title} ({unit})" if unit else chart.x_title
    x_axis = build_axis(x_title, showgrid=False, zeroline=False, **common)
    y_axis = build_axis("", ticklabelstandoff=4, **common)
    if categories:
        x_axis |= _build_category_axis(labels, is_horizontal)
    if chart.is_fraction:
        y_axis |= {"tickformat": ".0%", "range": [0 if chart.kind == "bar" else -0.05, 1.05]}
    vertical_lines = [(value, marker.label) for key, value, marker in lines if key == "x"]
    horizontal_lines = [(value, marker.label) for key, value, marker in lines if key == "y"]
    values = [value for trace in traces for value in trace["x"] if value is not None]
    values += [value for value, _ in vertical_lines] + ([0] if is_horizontal else [])
    return build_figure(
        traces,
        **{f"{x_key}axis": x_axis, f"{y_key}axis": y_axis},
        margin={"l": 8, "r": 10, "t": 8 + LABEL_HEIGHT * len(vertical_lines), "b": 8},
        barmode="group" if _has_shared_x(chart) else "overlay",
        bargap=0.35,
        hovermode="closest",
        shapes=[_build_marker_line(key, value) for key, value, _ in lines],
        annotations=[
            *(_build_top_label(*line, index, values) for index, line in enumerate(vertical_lines)),
            *(_build_side_label(*line, index) for index, line in enumerate(horizontal_lines)),
        ],
    )


def _has_shared_x(chart: Chart) -> bool:
    values = [x for series in chart.series for x in series.x]
    return len(set(values)) < len(values)


def _split_common_unit(labels: list[str]) -> tuple[list[str], str]:
    """Convert ["8k steps", "16k steps"] to ["8k", "16k"] and "steps". Other labels are unchanged."""
    parts = [label.partition(" ") for label in labels]
    if len(units := {unit for _, _, unit in parts}) == 1 and all(label[:1].isdigit() for label in labels):
        return [number for number, _, _ in parts], units.pop()
    return labels, ""


def _list_categories(chart: Chart) -> list[Coordinate]:
    """Return the distinct values of `x` in order, or none if all are numbers."""
    values = [*dict.fromkeys(x for series in chart.series for x in series.x)]
    return values if any(isinstance(x, str) for x in values) else []


def _is_drawable(marker: Marker, categories: Sequence[Coordinate]) -> bool:
    if marker.axis == "x" and categories:
        return marker.value in categories
    return not isinstance(marker.value, str)


def _assign_colours(all_series: Sequence[Series]) -> list[str]:
    """Return each series' colour. Beside a "good" or "bad" series, the first neutral one is grey."""
    palettes: dict[str, Sequence[str]] = dict(COLOURS_BY_ROLE)
    if any(series.role != "neutral" for series in all_series):
        palettes["neutral"] = (GREY, *COLOURS_BY_ROLE["neutral"][1:])
    colours = {role: cycle(palette) for role, palette in palettes.items()}
    return [next(colours[series.role]) for series in all_series]


def _format_coordinate(x: Coordinate) -> str:
    return x if isinstance(x, str) else format_number(x)


def _build_category_axis(labels: Sequence[str], is_horizontal: bool) -> Figure:
    last_index = len(labels) - 1
    labels = [*map(_shorten_label, labels)]
    stride = 1 if is_horizontal else math.ceil(sum(len(label) + 2 for label in labels) / MAX_AXIS_CHARACTERS)
    indices = [*range(last_index, -1, -stride)][::-1]
    return {
        "tickvals": indices,
        "ticktext": [escape_text(labels[index]) for index in indices],
        "range": [last_index + 0.6, -0.6] if is_horizontal else [-0.4, last_index + 0.4],
        "ticklabelstandoff": 4,
    }


def _shorten_label(label: str) -> str:
    """Elide the middle of a long label, since its end often holds a setting's value."""
    half_length = MAX_TICK_LENGTH // 2
    return label if len(label) <= MAX_TICK_LENGTH else f"{label[: half_length - 1]}…{label[-half_length:]}"


def _build_traces(
    chart: Chart, series: Series, colour: str, locate_x: _Locator, x_key: str, y_key: str
) -> list[Figure]:
    """Build the trace of `series`, preceded by the band of its intervals if it is a line."""
    positions = [*map(locate_x, series.x)]
    intervals = [
        None if y is None or low is None or high is None else (y, low, high)
        for y, low, high in zip(series.y, series.low, series.high, strict=False)
    ] or [None] * len(series.y)
    formatter = format_percent if chart.is_fraction else format_number
    name = f"{series.name}\n" if len(chart.series) > 1 else ""
    texts = (
        f"{name}{_format_coordinate(x)}: {'–' if y is None else formatter(y)}"
        + (f" (95% CI {formatter(interval[1])} to {formatter(interval[2])})" if interval else "")
        for x, y, interval in zip(series.x, series.y, intervals, strict=False)
    )
    trace: Figure = {
        "name": escape_text(series.name),
        x_key: positions,
        y_key: [*series.y],
        "marker": {"color": colour},
        "hovertext": [escape_text(text).replace("\n", "<br>") for text in texts],
        "hoverinfo": "text",
    }
    match chart.kind:
        case "bar":
            trace |= {"type": "bar", "orientation": "h" if x_key == "y" else "v"}
        case "scatter":
            trace |= {"type": "scatter", "mode": "markers"}
            trace["marker"] |= {"size": 6, "opacity": 0.7}
        case "line":
            mode = "lines+markers" if len(positions) <= 30 else "lines"
            trace |= {"type": "scatter", "mode": mode, "line": {"color": colour, "width": 2}}
    if not any(intervals):
        return [trace]
    if chart.kind == "line" and len(intervals) > 1 and all(intervals):
        return [_build_band(series, positions, colour), trace]
    trace[f"error_{y_key}"] = {
        "array": [interval and interval[2] - interval[0] for interval in intervals],
        "arrayminus": [interval and interval[0] - interval[1] for interval in intervals],
        "color": TEXT_COLOUR if chart.kind == "bar" else colour,
        "thickness": 1.2,
        "width": 2 if chart.kind == "bar" else 0,
    }
    return [trace]


def _build_band(series: Series, positions: Sequence[float], colour: str) -> Figure:
    red, green, blue = hex_to_rgb([colour])[0]
    return {
        "type": "scatter",
        "mode": "none",
        "x": [*positions, *positions[::-1]],
        "y": [*series.high, *series.low[::-1]],
        "fill": "toself",
        "fillcolor": f"rgba({red},{green},{blue},0.16)",
        "hoverinfo": "skip",
    }


def _build_marker_line(axis_key: str, value: float) -> Figure:
    other_key = "y" if axis_key == "x" else "x"
    return {
        "type": "line",
        f"{axis_key}0": value,
        f"{axis_key}1": value,
        f"{other_key}ref": "paper",
        f"{other_key}0": 0,
        f"{other_key}1": 1,
        "line": {"color": TEXT_COLOUR, "width": 1.2, "dash": "4px,3px"},
    }


def _build_top_label(x: float, label: str, index: int, x_values: Sequence[float]) -> Figure:
    """Build the label of a vertical line, in row `index` above the plot. Near an edge it extends inwards."""
    fraction = (x - min(x_values)) / (max(x_values) - min(x_values) or 1)
    anchor = "left" if fraction < 0.25 else "right" if fraction > 0.75 else "center"
    return _build_label(label, x=x, xanchor=anchor, yref="paper", y=1, yshift=LABEL_HEIGHT * index)


def _build_side_label(y: float, label: str, index: int) -> Figure:
    """Build the label of a horizontal line. Successive labels alternate between its ends."""
    return _build_label(label, y=y, xref="paper", x=index % 2)


def _build_label(text: str, **position: object) -> Figure:
    return {
        "text": escape_text(text),
        "showarrow": False,
        "font": {"size": 10},
        "yanchor": "bottom",
        **position,
    }
