"""SVG rendering of simple Plotly figures, for outputs that cannot afford plotly.js's 5 MB.

It supports lines, steps, markers, bars, error bars, fills, line shapes and annotations on linear axes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape, unescape
from itertools import groupby, pairwise
from typing import Any

from rlvisitor.analysis.core.formatting import format_compact, format_number
from rlvisitor.components.common.figures import GRID_COLOUR, TEXT_COLOUR, Figure, list_ticks
from rlvisitor.components.common.images import encode_svg_uri

# In pixels.
WIDTH, HEIGHT, FONT_SIZE, CHARACTER_WIDTH, LINE_HEIGHT, BAR_HEIGHT = 360, 190, 11, 6.2, 15, 16
MAX_TICK_INTERVALS = 6
BAR_GROUP_FRACTION = 0.65
TEXT_ANCHORS = {"left": "start", "center": "middle", "right": "end"}

type _Point = tuple[float, float]


@dataclass
class _Axis:
    low: float
    high: float
    title: str
    tick_labels: dict[float, str]
    has_grid: bool
    start_pixel: float = 0
    end_pixel: float = 0

    def to_pixel(self, value: float, reference: str | None = None) -> float:
        """Convert a data coordinate or, if `reference` is "paper", a fraction of the axis."""
        fraction = value if reference == "paper" else (value - self.low) / (self.high - self.low)
        return round(self.start_pixel + fraction * (self.end_pixel - self.start_pixel), 1)


def render_chart_uri(figure: Figure) -> str:
    """Return `figure` as an SVG data URI, with a transparent background."""
    layout, traces = figure["layout"], figure["data"]
    x_axis, y_axis = _build_axis(figure, "x"), _build_axis(figure, "y")
    bar_count = sum(len(trace["y"]) for trace in traces if trace.get("orientation") == "h")
    width = layout.get("width", WIDTH)
    legend, legend_height = _render_legend(traces if layout.get("showlegend") else [], width)
    top = legend_height + (8 if legend else layout.get("margin", {}).get("t", 8))
    bottom = LINE_HEIGHT * (2 if x_axis.title else 1) + 4
    height = legend_height + max(layout.get("height", HEIGHT), top + bottom + BAR_HEIGHT * bar_count)
    label_width = CHARACTER_WIDTH * max(map(len, y_axis.tick_labels.values()), default=0)
    x_axis.start_pixel, x_axis.end_pixel = 12 + label_width + (LINE_HEIGHT if y_axis.title else 0), width - 16
    y_axis.start_pixel, y_axis.end_pixel = height - bottom, top
    shapes = [*_render_axes(x_axis, y_axis, height), *legend]
    previous_points: list[_Point] = []
    for index, trace in enumerate(traces):
        if trace.get("type") == "bar":
            slot = (index, len(traces)) if layout.get("barmode") == "group" else (0, 1)
            shapes += _render_bars(trace, x_axis, y_axis, traces, *slot)
        else:
            segments = _list_segments(trace, x_axis, y_axis)
            shapes += _render_scatter(trace, segments, previous_points, x_axis, y_axis)
            previous_points = [point for segment in segments for point in segment]
    for shape in layout.get("shapes", ()):
        ends = [_compute_position(shape, x_axis, y_axis, suffix) for suffix in "01"]
        shapes.append(_render_path(ends, f'stroke="{TEXT_COLOUR}" stroke-dasharray="4 3"'))
    for note in layout.get("annotations", ()):
        x, y = _compute_position(note, x_axis, y_axis)
        side = note.get("xanchor", "right" if note["x"] else "left")
        shapes.append(_render_text(unescape(note["text"]), x, y - 3 - note.get("yshift", 0), side))
    font = f'font-family="system-ui, sans-serif" font-size="{FONT_SIZE}"'
    return encode_svg_uri(f"<g {font}>{''.join(shapes)}</g>", width, height)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _iter_error_ranges(trace: Figure, key: str) -> Iterator[tuple[int, float, float]]:
    """Yield the index and the two ends of each error bar along the axis `key`."""
    errors = trace.get(f"error_{key}", {})
    margins = zip(trace[key], errors.get("arrayminus", ()), errors.get("array", ()), strict=False)
    for index, (value, below, above) in enumerate(margins):
        if all(map(_is_finite, (value, below, above))):
            yield index, value - below, value + above


def _get_position_key(trace: Figure) -> str:
    return "y" if trace.get("orientation") == "h" else "x"


def _get_bar_spacing(traces: Sequence[Figure], key: str) -> float:
    positions = sorted({value for trace in traces for value in trace[key] if _is_finite(value)})
    return float(min((second - first for first, second in pairwise(positions)), default=1))


def _compute_range(figure: Figure, key: str) -> tuple[float, float]:
    shapes = figure["layout"].get("shapes", ())
    values = [shape[f"{key}0"] for shape in shapes if shape.get(f"{key}ref") != "paper"]
    for trace in figure["data"]:
        trace_values = [value for value in trace[key] if _is_finite(value)]
        values += trace_values + [end for _, *ends in _iter_error_ranges(trace, key) for end in ends]
        if trace.get("type") == "bar" and key == _get_position_key(trace):
            half_spacing = _get_bar_spacing(figure["data"], key) / 2
            values += [value + sign * half_spacing for value in trace_values for sign in (-1, 1)]
        elif trace.get("type") == "bar":
            values.append(0)
    low, high = min(values, default=0), max(values, default=1)
    margin = 0.05 * (high - low) or max(1, 0.05 * abs(high))
    return low - margin, high + margin


def _build_axis(figure: Figure, key: str) -> _Axis:
    settings = figure["layout"].get(f"{key}axis", {})
    low, high = settings.get("range") or _compute_range(figure, key)
    if "tickvals" in settings:
        labels = dict(zip(settings["tickvals"], map(unescape, settings["ticktext"]), strict=True))
    else:
        ticks = list_ticks(low, high, MAX_TICK_INTERVALS)
        is_compact = max(abs(low), abs(high)) >= 10_000 and high - low > max(abs(low), abs(high)) / 10
        formatter = format_compact if is_compact else format_number
        labels = {
            tick: f"{tick:.0%}" if settings.get("tickformat") == ".0%" else formatter(tick) for tick in ticks
        }
    title = unescape(settings.get("title", {}).get("text", ""))
    return _Axis(low, high, title, labels, settings.get("showgrid", True))


def _compute_position(item: Figure, x_axis: _Axis, y_axis: _Axis, suffix: str = "") -> _Point:
    return (
        x_axis.to_pixel(item[f"x{suffix}"], item.get("xref")),
        y_axis.to_pixel(item[f"y{suffix}"], item.get("yref")),
    )


def _render_text(text: str, x: float, y: float, side: str, attributes: str = "") -> str:
    # XML has no escape for control characters.
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    position = f'x="{x:g}" y="{y:g}" text-anchor="{TEXT_ANCHORS[side]}"'
    return f'<text {position} fill="{TEXT_COLOUR}" {attributes}>{escape(printable_text)}</text>'


def _render_path(points: Sequence[_Point], attributes: str) -> str:
    return f'<path d="M{" ".join(f"{x:g},{y:g}" for x, y in points)}" {attributes}/>' if points else ""


def _render_legend(traces: Sequence[Figure], width: int) -> tuple[list[str], int]:
    """Return the entries, wrapped to `width`, and their height."""
    shapes: list[str] = []
    x, y = 8.0, LINE_HEIGHT
    for trace in traces:
        if trace.get("showlegend", True) and (name := unescape(trace.get("name", ""))):
            entry_width = 22 + CHARACTER_WIDTH * len(name)
            if shapes and x + entry_width > width:
                x, y = 8, y + LINE_HEIGHT
            colour = escape(trace["line"]["color"])
            shapes += [f'<circle cx="{x + 4:g}" cy="{y - 8}" r="4" fill="{colour}"/>']
            shapes += [_render_text(name, x + 12, y - 4, "left")]
            x += entry_width
    return shapes, y if shapes else 0


def _render_axes(x_axis: _Axis, y_axis: _Axis, height: int) -> Iterator[str]:
    left, right, bottom, top = x_axis.start_pixel, x_axis.end_pixel, y_axis.start_pixel, y_axis.end_pixel
    grid = f'stroke="{GRID_COLOUR}"'
    for value, label in x_axis.tick_labels.items():
        x = x_axis.to_pixel(value)
        yield _render_text(label, x, bottom + LINE_HEIGHT - 2, "center")
        yield _render_path([(x, bottom), (x, top)] if x_axis.has_grid else [], grid)
    for value, label in y_axis.tick_labels.items():
        y = y_axis.to_pixel(value)
        yield _render_text(label, left - 5, y + 4, "right")
        yield _render_path([(left, y), (right, y)] if y_axis.has_grid else [], grid)
    yield _render_text(x_axis.title, (left + right) / 2, height - 4, "center")
    yield _render_text(y_axis.title, -(top + bottom) / 2, FONT_SIZE, "center", 'transform="rotate(-90)"')


def _list_segments(trace: Figure, x_axis: _Axis, y_axis: _Axis) -> list[list[_Point]]:
    """Return the pixels of each run of finite points, with the corners of a step line."""
    segments = []
    pairs = zip(trace["x"], trace["y"], strict=False)
    for is_finite, group in groupby(pairs, lambda pair: all(map(_is_finite, pair))):
        if is_finite:
            points: list[_Point] = []
            for x, y in group:
                if points and trace.get("line", {}).get("shape") == "hv":
                    points.append((x_axis.to_pixel(x), points[-1][1]))
                points.append((x_axis.to_pixel(x), y_axis.to_pixel(y)))
            segments.append(points)
    return segments


def _get_point_property(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list) else value


def _render_error_bars(trace: Figure, x_axis: _Axis, y_axis: _Axis, offset: float = 0) -> Iterator[str]:
    for key in "xy":
        for index, *ends in _iter_error_ranges(trace, key):
            position = trace["y" if key == "x" else "x"][index] + offset
            pairs = [(end, position) if key == "x" else (position, end) for end in ends]
            points = [(x_axis.to_pixel(x), y_axis.to_pixel(y)) for x, y in pairs]
            yield _render_path(points, f'stroke="{escape(trace[f"error_{key}"]["color"])}"')


def _render_scatter(
    trace: Figure, segments: list[list[_Point]], previous_points: list[_Point], x_axis: _Axis, y_axis: _Axis
) -> Iterator[str]:
    mode, line, marker = trace.get("mode", "lines"), trace.get("line", {}), trace.get("marker", {})
    if fill := trace.get("fill"):
        outline = [point for segment in segments for point in segment]
        outline += previous_points[::-1] if fill == "tonexty" else []
        yield _render_path(outline, f'fill="{escape(trace["fillcolor"])}"')
    if "lines" in mode and line.get("width"):
        stroke = f'stroke="{escape(line["color"])}" stroke-width="{line["width"]}" stroke-linejoin="round"'
        yield from (_render_path(segment, stroke) for segment in segments)
    yield from _render_error_bars(trace, x_axis, y_axis)
    for index, (x, y) in enumerate(zip(trace["x"], trace["y"], strict=False) if "markers" in mode else ()):
        if _is_finite(x) and _is_finite(y):
            ring = marker.get("line", {})
            yield (
                f'<circle cx="{x_axis.to_pixel(x):g}" cy="{y_axis.to_pixel(y):g}" '
                f'r="{_get_point_property(marker.get("size", 6), index) / 2:g}" '
                f'fill="{escape(marker["color"])}" opacity="{marker.get("opacity", 1)}" '
                f'stroke="{escape(ring.get("color", "none"))}" '
                f'stroke-width="{_get_point_property(ring.get("width", 0), index)}"/>'
            )


def _render_bars(
    trace: Figure, x_axis: _Axis, y_axis: _Axis, traces: Sequence[Figure], slot: int, slot_count: int
) -> Iterator[str]:
    """Render the bars of `trace` in position `slot` of the `slot_count` that each group has."""
    key = _get_position_key(trace)
    thickness = BAR_GROUP_FRACTION * _get_bar_spacing(traces, key) / slot_count
    offset = (slot - (slot_count - 1) / 2) * thickness
    for position, value in zip(trace[key], trace["y" if key == "x" else "x"], strict=False):
        if _is_finite(position) and _is_finite(value):
            low, high = (position + offset + sign * thickness / 2 for sign in (-1, 1))
            corners = [(low, 0), (low, value), (high, value), (high, 0)]
            pairs = corners if key == "x" else [(x, y) for y, x in corners]
            points = [(x_axis.to_pixel(x), y_axis.to_pixel(y)) for x, y in pairs]
            yield _render_path(points, f'fill="{escape(trace["marker"]["color"])}"')
    yield from _render_error_bars(trace, x_axis, y_axis, offset)
