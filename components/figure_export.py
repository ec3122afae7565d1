"""Standalone figures for publication, with a white background and their own titles and legends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, get_evenly_spaced_indices
from rlvisitor.components.common.bar_charts import Chart
from rlvisitor.components.common.colours import GREY, Colouring
from rlvisitor.components.common.figures import build_axis, build_figure, escape_text
from rlvisitor.components.common.images import encode_data_uri, encode_png

Figure = dict[str, Any]

MARGIN = {"l": 10, "r": 190, "t": 34, "b": 10}
PANEL_GAP = 0.04
MAX_LEGEND_ENTRIES = 20
PRINT_TEXT_COLOUR = "#1b2230"
CHOSEN_ACTION_COLOUR = "#16995a"


class Panel(NamedTuple):
    """One embedding of an exported figure. It has no legend if `colouring` is None."""

    figure: Figure
    title: str
    legend_title: str
    colouring: Colouring | None


def apply_print_style(figure: Figure, width: int, height: int) -> Figure:
    """Return `figure` with a white background, dark text and a fixed size in pixels."""
    font = figure["layout"]["font"] | {"color": PRINT_TEXT_COLOUR}
    style = {"paper_bgcolor": "#fff", "font": font, "width": width, "height": height, "template": {}}
    return {"data": figure["data"], "layout": figure["layout"] | style}


def build_embedding_export(panels: Sequence[Panel], links: Sequence[Sequence[Any]]) -> Figure:
    """Arrange one or two embeddings side by side.

    Each link is (x0, y0, x1, y1, colour), a line from a point in the first panel to a point in the second.
    """
    panel_width = (1 - PANEL_GAP * (len(panels) - 1)) / len(panels)
    domains = [
        (index * (panel_width + PANEL_GAP), index * (panel_width + PANEL_GAP) + panel_width)
        for index in range(len(panels))
    ]
    layout: Figure = {"images": [], "shapes": [], "annotations": []}
    traces: list[Figure] = []
    for index, (panel, domain) in enumerate(zip(panels, domains, strict=True)):
        panel_layout, suffix = panel.figure["layout"], _get_axis_suffix(index)
        x, y = f"x{suffix}", f"y{suffix}"
        layout[f"xaxis{suffix}"] = panel_layout["xaxis"] | {"domain": domain, "anchor": y, "automargin": True}
        layout[f"yaxis{suffix}"] = panel_layout["yaxis"] | {"anchor": x, "automargin": True}
        for kind in ("images", "shapes", "annotations"):
            layout[kind] += [item | {"xref": x, "yref": y} for item in panel_layout[kind]]
        layout["annotations"].append(_build_title(panel.title, domain[0]))
        position = {"x": 1.02, "y": 1 - index / len(panels), "yanchor": "top", "xanchor": "left"}
        layout[f"legend{suffix}"] = position | {"title": {"text": escape_text(panel.legend_title)}}
        legend_traces = _build_legend_traces(
            panel, position | {"len": 0.9 / len(panels) if len(panels) > 1 else 0.6}
        )
        empty_trace = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "xaxis": x, "yaxis": y}
        traces += [
            empty_trace | {"legend": f"legend{suffix}"} | trace
            for trace in legend_traces or [{"showlegend": False}]
        ]
    for *endpoints, colour in links:
        (x0, y0), (x1, y1) = (
            _to_axis_fractions(panel.figure["layout"], endpoint)
            for panel, endpoint in zip(panels, (endpoints[:2], endpoints[2:]), strict=True)
        )
        if all(0 <= fraction <= 1 for fraction in (x0, y0, x1, y1)):
            coordinates = {"x0": x0 * panel_width, "x1": domains[1][0] + x1 * panel_width, "y0": y0, "y1": y1}
            style = {"line": {"color": colour, "width": 1}, "opacity": 0.3}
            layout["shapes"].append(
                {"type": "line", "xref": "paper", "yref": "paper", **coordinates, **style}
            )
    return build_figure(traces, **layout, margin=MARGIN, showlegend=True)


def build_step_export(title: str, image: Array | None, charts: Sequence[Chart]) -> Figure:
    """Arrange an image and the first step of each bar chart side by side."""
    image_count = 0 if image is None else 1
    panel_width = 1 / (len(charts) + image_count)
    layout: Figure = {"annotations": [_build_title(title, 0) | {"yshift": 22}], "images": []}
    if image is not None:
        position = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "sizex": panel_width, "sizey": 1}
        layout["images"].append({"source": encode_data_uri(encode_png(image), "png"), **position})
    traces: list[Figure] = []
    for index, chart in enumerate(charts):
        suffix, left = _get_axis_suffix(index), panel_width * (index + image_count)
        bases, widths, ticks, texts, is_chosen = zip(*chart["rows"][0], strict=True)
        common: Figure = {"y": list(range(len(bases))), "xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        colours = np.where(is_chosen, CHOSEN_ACTION_COLOUR, GREY).tolist()
        bars = {"type": "bar", "orientation": "h", "base": bases, "x": widths, "marker": {"color": colours}}
        traces += [
            common | bars | {"width": 0.5 if ticks[0] is None else 0.12},
            common
            | {"type": "scatter", "mode": "markers", "x": ticks, "marker": {"color": colours, "size": 9}},
            common
            | {
                "type": "scatter",
                "mode": "text",
                "x": [104] * len(bases),
                "text": texts,
                "textposition": "right",
            },
        ]
        domain = [left + 0.3 * panel_width, left + panel_width]
        layout[f"xaxis{suffix}"] = {
            "domain": domain,
            "range": [-4, 135],
            "visible": False,
            "anchor": f"y{suffix}",
        }
        labels: Figure = {
            "tickvals": common["y"],
            "ticktext": [escape_text(label) for label in chart["labels"]],
        }
        layout[f"yaxis{suffix}"] = build_axis(
            range=[max(len(bases), 8) - 0.5, -0.5],
            anchor=f"x{suffix}",
            showgrid=False,
            zeroline=False,
            **labels,
        )
        layout["annotations"].append(_build_title(chart["title"], domain[0]))
    return build_figure(traces, **layout, margin={"l": 10, "r": 10, "t": 52, "b": 10})


def _get_axis_suffix(index: int) -> str:
    """Return Plotly's suffix for the axes and legend of subplot 0 or 1."""
    return "2" if index else ""


def _build_title(text: str, x: float) -> Figure:
    position = {"xref": "paper", "yref": "paper", "x": x, "y": 1, "xanchor": "left", "yanchor": "bottom"}
    return {"text": escape_text(text), "showarrow": False, "font": {"size": 13}, **position}


def _build_legend_traces(panel: Panel, position: Figure) -> list[Figure]:
    """Build empty traces for the panel's legend or colour bar, which Plotly draws only for traces."""
    colouring = panel.colouring
    if colouring and colouring.categories:
        labels = colouring.categories.labels
        codes = get_evenly_spaced_indices(len(labels), MAX_LEGEND_ENTRIES)
        return [
            {"name": escape_text(labels[code]), "marker": {"color": colouring.palette[code]}}
            for code in codes
        ]
    if not (colouring and colouring.scale):
        return []
    low, high, stops = colouring.scale.low, colouring.scale.high, colouring.scale.stops
    scale = [[index / (len(stops) - 1), stop] for index, stop in enumerate(stops)]
    colour_bar = position | {
        "title": {"text": escape_text(panel.legend_title)},
        "thickness": 12,
        "outlinewidth": 0,
    }
    marker = {
        "color": [low],
        "cmin": low,
        "cmax": high,
        "colorscale": scale,
        "showscale": True,
        "colorbar": colour_bar,
    }
    return [{"showlegend": False, "marker": marker}]


def _to_axis_fractions(layout: Figure, point: Sequence[float]) -> list[float]:
    """Convert a point from data coordinates to fractions of the axis ranges."""
    ranges = (layout["xaxis"]["range"], layout["yaxis"]["range"])
    return [(value - low) / (high - low) for value, (low, high) in zip(point, ranges, strict=True)]
