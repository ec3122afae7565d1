"""The shared style of Plotly figures. Figures are plain dicts, which skips Plotly's slow validation."""

import html
from math import ceil, floor, log10
from typing import Any

Figure = dict[str, Any]

TRANSPARENT = "rgba(0,0,0,0)"
# Mid-grey, so that one figure is legible in both themes.
TEXT_COLOUR = "#858c99"
GRID_COLOUR = "rgba(133,140,153,0.18)"
FONT_FAMILY = "Inter, system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"
GRAPH_CONFIG: Any = {"displayModeBar": False, "doubleClick": False, "showTips": False, "responsive": True}
# The title of a time axis, in the right margin, since the slider occupies the default position.
TIME_AXIS_ANNOTATION = {
    "text": "step", "xref": "paper", "x": 1, "xanchor": "left", "xshift": 18,
    "yref": "paper", "y": 0, "yanchor": "top", "yshift": 1, "showarrow": False,
}  # fmt: skip


def escape_text(text: str) -> str:
    """Escape user-supplied text, since Plotly interprets HTML tags in labels."""
    return html.escape(text, quote=False)


def list_ticks(low: float, high: float, max_intervals: int) -> list[float]:
    """Return the multiples in [`low`, `high`] of 1, 2 or 5 times a power of 10."""
    if (min_spacing := (high - low) / max_intervals) <= 0:
        return [low]
    power = 10.0 ** floor(log10(min_spacing))
    spacing = next((factor * power for factor in (1, 2, 5) if factor * power >= min_spacing), 10 * power)
    return [index * spacing for index in range(ceil(low / spacing), floor(high / spacing) + 1)]


def build_axis(title: str = "", **properties: Any) -> dict[str, Any]:
    axis_title = {"text": escape_text(title), "standoff": 6, "font": {"size": 11}}
    return {
        "title": axis_title,
        "gridcolor": GRID_COLOUR,
        "zerolinecolor": GRID_COLOUR,
        "showline": False,
        **properties,
    }


def build_figure(traces: list[dict[str, Any]], **layout: Any) -> dict[str, Any]:
    default_layout = {
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": TRANSPARENT,
        "font": {"family": FONT_FAMILY, "size": 11, "color": TEXT_COLOUR},
        "showlegend": False,
    }
    return {"data": traces, "layout": default_layout | layout}


def build_blank_figure() -> dict[str, Any]:
    return build_figure([], xaxis={"visible": False}, yaxis={"visible": False}, dragmode=False)


def build_chart(traces: list[Figure], x_axis: Figure, y_axis: Figure) -> Figure:
    """Build a figure that cannot be zoomed, with a horizontal legend above the plot."""
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    fixed_range = {"fixedrange": True}
    return build_figure(
        traces,
        xaxis=x_axis | fixed_range,
        yaxis=y_axis | fixed_range,
        margin={"l": 60, "r": 12, "t": 26, "b": 38},
        showlegend=True,
        legend=legend,
    )
