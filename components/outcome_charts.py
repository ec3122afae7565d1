"""Brushable fan charts and histograms. They are SVG images, since a page redraws about 40 of them at once."""

from collections.abc import Iterator, Sequence

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.outcomes.rollouts import PERCENTILES, RolloutFilter, get_value_range
from rlvisitor.analysis.outcomes.time_bins import TimeBins
from rlvisitor.components.common.colours import DIVERGING, GREY
from rlvisitor.components.common.controls import Node, build_attributes
from rlvisitor.components.common.figures import FONT_FAMILY, GRID_COLOUR, TEXT_COLOUR
from rlvisitor.components.common.images import encode_svg_uri

DATA_COLOUR = "#4c6ef5"
BRUSH_COLOUR = "#f08c00"

ValueRange = tuple[float, float]


class _PlotArea:
    """The axes of one chart, which transform data coordinates to pixels."""

    def __init__(
        self, size: tuple[int, int], left_margin: int, x_range: ValueRange, y_range: ValueRange
    ) -> None:
        self.size = size
        self.x_range, self.y_range = widen_degenerate_range(x_range), widen_degenerate_range(y_range)
        self.left, self.top, self.right, self.bottom = left_margin, 6, size[0] - 10, size[1] - 16

    def transform_x(self, values: Array | float) -> Array:
        return np.asarray(np.interp(values, self.x_range, (self.left, self.right)).round(1))

    def transform_y(self, values: Array | float) -> Array:
        return np.asarray(np.interp(values, self.y_range, (self.bottom, self.top)).round(1))

    def format_path(self, x: Array, y: Array) -> str:
        """Return the SVG path data of the polyline through the data points (`x`, `y`)."""
        points = map("{},{}".format, self.transform_x(x).tolist(), self.transform_y(y).tolist(), strict=True)
        return "M" + "L".join(points)

    def render_ticks(self, include_y: bool, integer_x: bool = False) -> Iterator[str]:
        for value, label in _compute_ticks(self.x_range, integer_x):
            x = self.transform_x(value)
            yield f'<text x="{x}" y="{self.bottom + 12}" text-anchor="middle">{label}</text>'
        for value, label in _compute_ticks(self.y_range) if include_y else ():
            y = self.transform_y(value)
            yield f'<path d="M{self.left},{y}H{self.right}" stroke="{GRID_COLOUR}"/>'
            yield f'<text x="{self.left - 4}" y="{y + 3}" text-anchor="end">{label}</text>'

    def build_card(self, title: str, elements: Sequence[str], brush_config: dict[str, object] | None) -> Node:
        """Build the chart from SVG `elements`. The page's script reads `brush_config`, if there is one."""
        group = f'<g font-family="{FONT_FAMILY}" font-size="9.5" fill="{TEXT_COLOUR}">{"".join(elements)}</g>'
        if brush_config:
            area = np.divide((self.left, self.top, self.right, self.bottom), self.size * 2).round(4).tolist()
            brush_config = brush_config | {"x": self.x_range, "y": self.y_range, "area": area}
        image = html.Img(src=encode_svg_uri(group, *self.size), alt=title, draggable="false")
        return html.Div(
            [html.H3(title, title=title), image],
            className="chart",
            role="group",
            tabIndex=0 if brush_config else None,
            **build_attributes(data_brush=brush_config, aria_label=title),
        )


def widen_degenerate_range(value_range: ValueRange) -> ValueRange:
    """Return `value_range`, with a margin on both sides if its width is nearly 0."""
    low, high = map(float, value_range)
    margin = 0 if high - low > 1e-6 * abs(high) else max(0.5, abs(high) / 10)
    return low - margin, high + margin


def build_fan_chart(
    title: str,
    variable: str | None,
    bins: TimeBins,
    percentiles: Array,
    y_range: ValueRange | None,
    lines: Sequence[tuple[Array, Array]] | None = None,
    brushes: Sequence[RolloutFilter] = (),
) -> Node:
    """Build a fan chart of one variable over time.

    Args:
        title: The chart's heading.
        variable: The variable that a brush filters on, or None to disable brushing.
        bins: The bins on the x axis. A brush selects one of them.
        percentiles: The values at `PERCENTILES`, of shape (percentiles, bins).
        y_range: The range of the y axis. If None, `percentiles` are differences: the axis is centred on 0,
            and brushing is disabled.
        lines: The times and values of individual rollouts, which are drawn instead of the bands.
        brushes: The active filters. Those on final values are not drawn.
    """
    low, high = get_value_range(percentiles)
    max_magnitude = max(-low, high)
    area = _PlotArea((300, 128), 40, (0, max(1, bins.last_time)), y_range or (-max_magnitude, max_magnitude))
    elements = [*area.render_ticks(include_y=True, integer_x=True)]
    valid_mask = np.isfinite(percentiles[0])
    valid_times, valid_percentiles = bins.centres[valid_mask], percentiles[:, valid_mask]
    if len(valid_times) == 1:
        x = area.transform_x(valid_times[0])
        elements += [
            f'<circle cx="{x}" cy="{y}" r="2.5" fill="{DATA_COLOUR}" opacity=".5"/>'
            for y in area.transform_y(valid_percentiles[:, 0])
        ]
    if lines is not None:
        opacity = max(0.35, len(lines) ** -0.4)
        for times, values in lines:
            path = area.format_path(times, values)
            elements.append(
                f'<path d="{path}h0" fill="none" stroke="{DATA_COLOUR}" opacity="{opacity:.2f}"/>'
            )
    elif len(valid_times):
        outline_times, median_index = np.append(valid_times, valid_times[::-1]), len(PERCENTILES) // 2
        for band in range(median_index):
            outline_values = np.append(valid_percentiles[band], valid_percentiles[-1 - band][::-1])
            outline = area.format_path(outline_times, outline_values)
            # The outermost band has an outline, without which a spike of one bin is invisible.
            stroke = "" if band else f' stroke="{DATA_COLOUR}" stroke-opacity=".4" stroke-width=".7"'
            elements.append(
                f'<path d="{outline}Z" fill="{DATA_COLOUR}" fill-opacity="{0.17 if band else 0.1}"{stroke}/>'
            )
        median = area.format_path(valid_times, valid_percentiles[median_index])
        elements.append(f'<path d="{median}h0" fill="none" stroke="{DATA_COLOUR}" stroke-width="1.5"/>')
    if y_range is None:
        zero_line = area.format_path(np.array(area.x_range), np.zeros(2))
        elements.append(f'<path d="{zero_line}" stroke="{TEXT_COLOUR}"/>')
        return area.build_card(title, elements, None)
    for _, t, *bounds, step_count in brushes:
        if t is None:
            continue
        # A link may have any integer, but NumPy's are bounded.
        centre = min(t, bins.last_time) + (min(step_count, bins.last_time + 1) - 1) / 2
        bar = area.format_path(np.array([centre, centre]), np.array(bounds))
        elements.append(f'<path d="{bar}" stroke="{BRUSH_COLOUR}" stroke-width="5" opacity=".85"/>')
    brush_config: dict[str, object] = {"variable": variable, "stride": bins.stride, "width": bins.width}
    return area.build_card(title, elements, brush_config if variable else None)


def build_histogram(
    title: str,
    variable: str,
    t: int | None,
    x_range: ValueRange,
    fractions: Array,
    unfiltered_fractions: Array | None,
    brushes: Sequence[ValueRange],
) -> Node:
    """Build a histogram of one variable.

    Args:
        title: The chart's heading.
        variable: The variable that a brush filters on.
        t: The step that a brush filters at, or None for the final value.
        x_range: The range that the bins cover.
        fractions: The height of each bin, drawn in colour.
        unfiltered_fractions: The heights without filters, drawn behind in grey. If None, `fractions` are
            signed differences between two sets.
        brushes: The active filters, as (low, high).
    """
    if unfiltered_fractions is None:
        max_height = float(np.abs(fractions).max()) or 1
        area = _PlotArea((200, 84), 28, x_range, (-max_height, max_height))
        layers = [(fractions.clip(0), DATA_COLOUR), (fractions.clip(None, 0), DIVERGING[-1])]
    else:
        max_height = float(np.abs(unfiltered_fractions).max()) or 1
        area = _PlotArea((200, 84), 10, x_range, (0, max_height))
        layers = [(unfiltered_fractions, f"{GREY}66"), (fractions, DATA_COLOUR)]
    edges, baseline = area.transform_x(np.linspace(*area.x_range, len(fractions) + 1)), area.transform_y(0)
    elements = [*area.render_ticks(include_y=False)]
    for low, high in area.transform_x(np.reshape(brushes, (-1, 2))):
        elements.append(
            f'<path d="M{low},2H{high + 1}V{area.bottom}H{low}" fill="{BRUSH_COLOUR}" opacity=".18"/>'
        )
    for heights, colour in layers:
        bars = zip(edges[:-1] + 0.5, edges[1:] - 0.5, area.transform_y(heights), strict=True)
        outline = "".join(f"M{left:.1f},{baseline}V{top}H{right:.1f}V{baseline}" for left, right, top in bars)
        elements.append(f'<path d="{outline}" fill="{colour}"/>')
    elements.append(f'<path d="M{edges[0]},{baseline}H{edges[-1]}" stroke="{GRID_COLOUR}"/>')
    if unfiltered_fractions is None and fractions.any():
        elements.append(f'<text x="0" y="8">+{max_height:.0%}</text>')
    return area.build_card(title, elements, {"variable": variable, "t": t})


def build_search_curve(mean_returns: Sequence[float], iteration_count: int) -> Node:
    """Build the chart of a search's `mean_returns` so far, on an axis of `iteration_count` iterations."""
    area = _PlotArea((240, 100), 40, (1, iteration_count), get_value_range(np.array(mean_returns)))
    line = area.format_path(1 + np.arange(len(mean_returns)), np.array(mean_returns))
    elements = [
        *area.render_ticks(include_y=True, integer_x=True),
        f'<path d="{line}h0" fill="none" stroke="{DATA_COLOUR}" stroke-width="2"/>',
    ]
    return area.build_card("Mean return by iteration", elements, None)


def _compute_ticks(value_range: ValueRange, is_integer: bool = False) -> list[tuple[float, str]]:
    """Return two to four round values in `value_range`, with their labels."""
    low, high = value_range
    min_step = (high - low) / 3.5
    magnitude = 10 ** np.floor(np.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    if is_integer:
        step = max(step, 1)
    elif np.floor(high / step) - np.ceil(low / step) < 1:
        step /= 2
    # Adding 0.0 turns -0.0 into 0.0.
    values = (np.arange(np.ceil(low / step - 1e-9), high / step + 1e-9) * step + 0.0).tolist()
    labels = [format_compact(value) for value in values]
    if len({*labels}) < len(labels):
        labels = [f"{value:g}" for value in values]
    return [*zip(values, labels, strict=True)]
