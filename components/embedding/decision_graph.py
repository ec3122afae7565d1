"""The decision point layer: the graph's image, the rank annotations and the ranked list."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.embedding.decision_point_ranking import DecisionBranch, DecisionPoint
from rlvisitor.analysis.embedding.decision_points import DecisionGraph
from rlvisitor.analysis.embedding.spatial_index import EmbeddingIndex
from rlvisitor.components.common.colours import DIVERGING, GREY, hex_to_rgb, interpolate_colours
from rlvisitor.components.common.controls import Node, build_button
from rlvisitor.components.embedding.episode_filters import build_condition_note
from rlvisitor.components.embedding.labels import build_annotation
from rlvisitor.components.embedding.viewport import Viewport

MAX_EDGES = 1500
MAX_NODES = 4000
MAX_BRANCHES = 3
SUBPIXEL_BITS = 3


def render_decision_graph(
    spatial_index: EmbeddingIndex, viewport: Viewport, graph: DecisionGraph, background: Array | None
) -> Array:
    """Render the graph as an RGBA image, over the dimmed RGBA `background` if there is one.

    Only the `MAX_EDGES` most frequent edges and the `MAX_NODES` largest nodes in the viewport are drawn.
    """
    image = (
        np.zeros((viewport.height, viewport.width, 4), np.uint8)
        if background is None
        else cv2.cvtColor(background, cv2.COLOR_RGBA2mRGBA) // 2
    )
    is_included = graph.node_indices >= 0
    means = (
        np.bincount(graph.node_indices[is_included], axis[is_included]) / graph.node_sizes
        for axis in (spatial_index.x, spatial_index.y)
    )
    centres = np.column_stack(viewport.to_pixels(*means))
    is_visible: Array = np.asarray(
        ((centres >= 0) & (centres <= [viewport.width, viewport.height])).all(axis=1)
    )
    points = np.rint(np.clip(centres, -1e6, 1e6) * 2**SUBPIXEL_BITS).astype(int).tolist()
    edges = np.flatnonzero(is_visible[graph.edges].any(axis=1))
    edges = edges[np.argsort(graph.edge_counts[edges], kind="stable")][-MAX_EDGES:]
    edge_colour = np.append(hex_to_rgb([GREY])[0], 255)
    weights = np.sqrt(graph.edge_counts[edges] / graph.edge_counts[edges].max(initial=1))
    for (start, end), weight in zip(graph.edges[edges], weights, strict=True):
        colour = (edge_colour * (0.25 + 0.7 * weight)).tolist()
        width = max(1, round(5 * weight**2 * viewport.pixel_ratio))
        cv2.line(image, points[start], points[end], colour, width, cv2.LINE_AA, SUBPIXEL_BITS)
    nodes = np.flatnonzero(is_visible)
    nodes = nodes[np.argsort(-graph.node_sizes[nodes], kind="stable")][:MAX_NODES]
    if len(nodes):
        balance = graph.degree_balance[nodes]
        colours = hex_to_rgb(
            interpolate_colours(DIVERGING, 0.5 + balance / (2 * max(1, np.quantile(np.abs(balance), 0.97))))
        ).tolist()
        max_radius = np.clip(
            0.45 * np.sqrt(viewport.width * viewport.height / len(nodes)),
            4 * viewport.pixel_ratio,
            12 * viewport.pixel_ratio,
        )
        radii = np.maximum(
            max_radius * np.sqrt(graph.node_sizes[nodes] / graph.node_sizes[nodes[0]]),
            1.5 * viewport.pixel_ratio,
        )
        for node, radius, colour in zip(nodes, radii, colours, strict=True):
            cv2.circle(
                image,
                points[node],
                round(radius * 2**SUBPIXEL_BITS),
                (*colour, 255),
                -1,
                cv2.LINE_AA,
                SUBPIXEL_BITS,
            )
    return cv2.cvtColor(image, cv2.COLOR_mRGBA2RGBA)


def build_rank_overlays(
    table: StepTable, spatial_index: EmbeddingIndex, decision_points: Sequence[DecisionPoint]
) -> dict[str, list[dict[str, Any]]]:
    """Return Plotly annotations that show each decision point's rank and move the cursor to it."""
    annotations = [
        build_annotation(
            spatial_index.positions[table.find_row(point.episode, point.t)],
            str(rank),
            DIVERGING[-1],
            {"episode": point.episode, "t": point.t},
        )
        for rank, point in enumerate(decision_points, start=1)
    ]
    return {"annotations": annotations}


def build_decision_point_list(
    table: StepTable, decision_points: Sequence[DecisionPoint], colours: dict[str, str], condition_title: str
) -> list[Node]:
    """Build the ranked list. `condition_title` is empty if the environment has one condition."""
    colour_bar = html.Div(
        style={"background": f"linear-gradient(to right, {', '.join(DIVERGING)})"}, className="flat-bar"
    )
    entries = [
        _build_entry(table, rank, point, colours) for rank, point in enumerate(decision_points, start=1)
    ]
    empty_hint = html.P(
        "These episodes never diverge. Record more, or increase the merge radius.", className="hint"
    )
    return [
        html.H3("Decision points"),
        html.Div(
            [colour_bar, html.Div([html.Small("paths merge"), html.Small("split")], className="flex-between")]
        ),
        html.P(
            "States from which episodes diverge. Each bar is a branch: its agents and mean return-to-go.",
            className="hint",
        ),
        build_condition_note(condition_title),
        *(entries or [empty_hint]),
    ]


def _build_entry(table: StepTable, rank: int, point: DecisionPoint, colours: dict[str, str]) -> Node:
    episode_count = sum(branch.episode_count for branch in point.branches)
    omitted_count = len(point.branches) - MAX_BRANCHES
    heading = build_button(
        [html.B(f"Point {rank}"), html.Small(format_count(episode_count, "episode"))],
        "Go to this step",
        "legend-entry flex-between",
        data_set={"episode": point.episode, "t": point.t},
    )
    return html.Div(
        [
            heading,
            *(_build_branch_bar(table, branch, colours) for branch in point.branches[:MAX_BRANCHES]),
            html.Small(f"and {omitted_count} rarer") if omitted_count > 0 else None,
        ],
        className="decision-point",
    )


def _format_return(value: float) -> str:
    return format_number(float(f"{value:.3g}"))


def _build_branch_bar(table: StepTable, branch: DecisionBranch, colours: dict[str, str]) -> Node:
    segments = [
        html.I(style={"flex": count, "background": colours[agent_id]})
        for agent_id, count in branch.agents.items()
    ]
    agent_counts = ", ".join(
        f"{table.short_titles[agent_id]}: {count}" for agent_id, count in branch.agents.items()
    )
    return_text, tooltip = "", f"{agent_counts}."
    if branch.mean_return is not None:
        low, high = branch.interval or (None, None)
        return_text = Estimate(value=branch.mean_return, low=low, high=high).to_text(_format_return)
        tooltip += (
            " In parentheses is the 95% confidence interval."
            if branch.interval
            else " These episodes are too few, or too alike, for a confidence interval."
        )
    caption = html.Span(
        [html.Span(f"{branch.episode_count}×"), html.Span(return_text)], className="flex-between"
    )
    return build_button(
        [html.Span(segments, className="fraction-bar"), caption],
        tooltip,
        "branch",
        data_set={"episode": branch.episode, "t": branch.t},
    )
