"""Rendering of one embedding pane of Explore, for the page and for exported figures."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.annotation.clusters import CLUSTERING_METHODS
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import DISTORTION, OUTCOME, Column
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.selection import Selection, SelectionQuery
from rlvisitor.analysis.core.steps import Categories
from rlvisitor.analysis.embedding.decision_point_ranking import DecisionPoint
from rlvisitor.analysis.embedding.spatial_index import Box
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.app.workflows.summaries.clips import get_step_image
from rlvisitor.components.common.colours import Colouring, assign_agent_colours, compute_colouring
from rlvisitor.components.embedding.decision_graph import build_rank_overlays, render_decision_graph
from rlvisitor.components.embedding.figure import build_embedding_figure, get_margins
from rlvisitor.components.embedding.labels import build_group_overlays
from rlvisitor.components.embedding.raster import MAX_STATES_FOR_THUMBNAILS, Raster, render_embedding
from rlvisitor.components.embedding.viewport import ProjectedPointsCache, Viewport

MAX_PIXELS = 2_500_000
MIN_SIDE, MAX_SIDE = 50, 4000
MAX_LINKS = 120
# Returning to a recent layer or colour is served from these caches.
PANE_CACHE_SIZE, COLOURING_CACHE_SIZE = 8, 4


class PaneSize(NamedTuple):
    """A pane's size in CSS pixels and its device pixel ratio, as the browser reports them."""

    width: float
    height: float
    ratio: float


@dataclass(frozen=True)
class RenderedPane:
    figure: dict[str, Any]
    status: str
    column: Column
    colouring: Colouring
    decision_points: list[DecisionPoint] | None = None
    links: list[list[Any]] = field(default_factory=list)
    """For up to `MAX_LINKS` selected steps: x and y in the first pane, x and y in this one, and colour."""


def render_pane(
    state: ExploreState,
    pane_index: int,
    primary_steps: EmbeddedSteps,
    embedded_steps: EmbeddedSteps,
    size: PaneSize,
) -> RenderedPane:
    """Render a pane, with the result cached on `primary_steps`.

    Args:
        state: The URL state.
        pane_index: 0 for the first pane, 1 for the second.
        primary_steps: The first pane's steps, which determine the selection and the clusters in both panes.
        embedded_steps: The steps with the embedding that this pane shows.
        size: The pane's size.
    """
    return primary_steps.memoise(_render_pane, PANE_CACHE_SIZE)(
        state, pane_index, primary_steps, embedded_steps, size
    )


def _render_pane(
    state: ExploreState,
    pane_index: int,
    primary_steps: EmbeddedSteps,
    embedded_steps: EmbeddedSteps,
    size: PaneSize,
) -> RenderedPane:
    assert embedded_steps.embedding is not None
    pane = state.panes[pane_index]
    query = replace(state.query, category_filter=pane.category_token)
    selection = primary_steps.select(query)
    colour_source = embedded_steps if pane.colour == DISTORTION else primary_steps
    column = (
        colour_source.table.columns.get(pane.colour)
        or primary_steps.table.columns[get_default_colour_column(state, pane_index, embedded_steps)]
    )
    # Both panes of a split share one colour scale, so that they are comparable.
    colouring = primary_steps.memoise(_compute_colouring, COLOURING_CACHE_SIZE)(
        colour_source, column.key, primary_steps, query.get_filter_criteria()
    )
    viewport = _create_viewport(
        pane.zoom or embedded_steps.spatial_index.default_box,
        size,
        get_margins(embedded_steps.embedding.settings),
    )
    is_lasso_pane = (
        state.lasso_map == embedded_steps.embedding.id if state.lasso_map else embedded_steps is primary_steps
    )
    build_figure = partial(
        build_embedding_figure,
        box=viewport.box,
        settings=embedded_steps.embedding.settings,
        lasso=state.lasso if is_lasso_pane else (),
    )
    if state.layer == "decisions":
        graph, decision_points = embedded_steps.find_decision_points(query, state.merge)
        background = (
            render_embedding(embedded_steps.spatial_index, viewport, colouring, selection, None, None)
            if state.under
            else None
        )
        image = render_decision_graph(
            embedded_steps.spatial_index, viewport, graph, background.image if background else None
        )
        state_count, node_count = int(graph.node_sizes.sum()), len(graph.node_sizes)
        status = f"{format_count(state_count, 'state')} merged into {format_count(node_count, 'node')}"
        if condition_title := embedded_steps.format_condition(embedded_steps.choose_condition(query)):
            status += f" · Condition: {condition_title}"
        overlays = build_rank_overlays(embedded_steps.table, embedded_steps.spatial_index, decision_points)
        return RenderedPane(
            build_figure(image, overlays=overlays), status, column, colouring, decision_points
        )
    raster = render_embedding(
        embedded_steps.spatial_index,
        viewport,
        colouring,
        selection,
        embedded_steps.table.starts if state.paths else None,
        partial(_read_thumbnail, embedded_steps) if state.thumbnails else None,
        embedded_steps.is_transition_embedding,
        embedded_steps.background_index,
        embedded_steps.memoise(ProjectedPointsCache, 1)(embedded_steps.spatial_index),
    )
    overlays = {}
    if column.key in ("label", *CLUSTERING_METHODS):
        is_clustering = column.key in CLUSTERING_METHODS
        overlays = build_group_overlays(
            embedded_steps.spatial_index.positions,
            selection.visible,
            column.key,
            colouring,
            show_numbers=is_clustering,
            show_hulls=is_clustering and embedded_steps is primary_steps,
        )
    has_links = state.layer == "activations" and pane_index > 0
    links = _build_links(primary_steps, embedded_steps, selection, colouring) if has_links else []
    status = _format_status(embedded_steps, raster, is_brief=len(state.panes) > 1)
    return RenderedPane(build_figure(raster.image, overlays=overlays), status, column, colouring, links=links)


def get_default_colour_column(state: ExploreState, pane_index: int, embedded_steps: EmbeddedSteps) -> str:
    """Return the column that colours a pane by default. The panes of a split get different ones."""
    if state.layer == "split" and pane_index:
        return next((key for key in ("value", "action") if key in embedded_steps.table.columns), "t")
    return "agent" if state.layer == "activations" else embedded_steps.default_colour_column


def _compute_colouring(
    colour_source: EmbeddedSteps, key: str, primary_steps: EmbeddedSteps, filter_query: SelectionQuery
) -> Colouring:
    colouring = compute_colouring(
        colour_source.table,
        key,
        assign_agent_colours(colour_source.environment.agents),
        primary_steps.select(filter_query).visible,
    )
    return _drop_empty_categories(colouring) if key == OUTCOME else colouring


def _drop_empty_categories(colouring: Colouring) -> Colouring:
    """Return a categorical `colouring` without the categories that have no rows, which no legend lists."""
    categories = colouring.categories
    assert categories is not None
    has_rows = np.bincount(categories.codes) > 0
    codes = (np.cumsum(has_rows, dtype=np.int32) - 1)[categories.codes]
    keys, labels, palette = (
        list(compress(values, has_rows)) for values in (categories.keys, categories.labels, colouring.palette)
    )
    return Colouring(codes, palette, Categories(codes, (*keys,), (*labels,)))


def _create_viewport(box: Box, size: PaneSize, margins: dict[str, int]) -> Viewport:
    width = min(max(size.width - margins["l"] - margins["r"], MIN_SIDE), MAX_SIDE)
    height = min(max(size.height - margins["t"] - margins["b"], MIN_SIDE), MAX_SIDE)
    pixel_ratio = min(max(size.ratio, 1), 2, (MAX_PIXELS / (width * height)) ** 0.5)
    return Viewport(box, round(width * pixel_ratio), round(height * pixel_ratio), pixel_ratio)


def _read_thumbnail(embedded_steps: EmbeddedSteps, row: int) -> Array | None:
    episode, t = embedded_steps.table.locate_row(row)
    try:
        return get_step_image(embedded_steps.store.open_episode(episode.info.id), t)
    except VisitorError:
        # Omit this thumbnail. The step detail panel reports the corrupt file when the step is opened.
        return None


def _build_links(
    primary_steps: EmbeddedSteps, embedded_steps: EmbeddedSteps, selection: Selection, colouring: Colouring
) -> list[list[Any]]:
    if selection.highlighted is None:
        return []
    is_embedded = np.isfinite(primary_steps.spatial_index.x) & np.isfinite(embedded_steps.spatial_index.x)
    rows = primary_steps.spatial_index.get_shuffled_points(selection.highlighted & is_embedded)[0][:MAX_LINKS]
    segments = np.hstack(
        [primary_steps.spatial_index.positions[rows], embedded_steps.spatial_index.positions[rows]]
    ).tolist()
    return [
        [*segment, colouring.palette[code]]
        for segment, code in zip(segments, colouring.codes[rows], strict=True)
    ]


def _format_status(embedded_steps: EmbeddedSteps, raster: Raster, is_brief: bool) -> str:
    unit = "transition" if embedded_steps.is_transition_embedding else "state"
    status = f"{format_count(raster.visible_count, unit)} in view"
    if raster.visible_count > MAX_STATES_FOR_THUMBNAILS and not is_brief:
        hidden_details = {
            "paths": not (raster.has_paths or embedded_steps.is_transition_embedding),
            "frames": embedded_steps.has_images,
        }
        if details := " and ".join(name for name, is_hidden in hidden_details.items() if is_hidden):
            status += f" · scroll to zoom in for {details}"
    if embedded_steps.pending_episode_count:
        status += f" · {format_count(embedded_steps.pending_episode_count, 'new episode')} not placed yet"
    return status
