"""The selection that all views share: the visible, selected and marked rows of a step table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.columns import CONDITION, OUTCOME
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.parser import QueryError, parse_query
from rlvisitor.analysis.core.steps import StepTable

LASSO_GRID_SIZE = 1024
AGENT_COLUMNS = {"agent", "run", "checkpoint", "episode"}
"""The columns that identify agents or their episodes."""
EPISODE_LEVEL_COLUMNS = {*AGENT_COLUMNS, CONDITION, OUTCOME}
"""The columns that are constant within an episode."""
_INTERIOR_CELL, _EDGE_CELL = 1, 2

StepKey = tuple[str, int]
"""An episode id and a step index."""


class ValueRange(NamedTuple):
    """The rows from `first` to `last`, inclusive, whose `column` is in [low, high]. None is unbounded."""

    column: str
    low: float | None
    high: float | None
    first: StepKey | None = None
    last: StepKey | None = None


@dataclass(frozen=True)
class SelectionQuery:
    """The criteria of a selection. A category is written as the token "column:key"."""

    focus: tuple[str, ...] = ()
    """Category tokens. Those of `AGENT_COLUMNS` form a union, which each other column intersects."""
    only_focus: bool = False
    """If True, rows outside `focus` or `expression` are hidden instead of dimmed."""
    lasso: tuple[float, ...] = ()
    """Polygon vertices, flattened as x0, y0, x1, y1, …"""
    marked_ranges: tuple[ValueRange, ...] = ()
    hidden_ranges: tuple[ValueRange, ...] = ()
    lasso_embedding_id: str = ""
    """The embedding that the lasso was drawn on. `select_steps` must receive its positions."""
    lasso_category: str = ""
    """The category that the plot was restricted to when the lasso was drawn."""
    category_filter: str = ""
    """A category outside which all rows are hidden."""
    expression: str = ""
    """The text of a query over the table's columns, which intersects `focus` and `lasso`."""

    def get_filter_criteria(self) -> SelectionQuery:
        """Return only the criteria that hide rows in every pane."""
        if not self.only_focus:
            return SelectionQuery(hidden_ranges=self.hidden_ranges)
        return SelectionQuery(self.focus, True, hidden_ranges=self.hidden_ranges, expression=self.expression)

    def get_step_criteria(self) -> SelectionQuery:
        """Return the criteria that name no agent or condition, as a highlight instead of a filter."""
        excluded_columns = {*AGENT_COLUMNS, CONDITION}
        focus = tuple(token for token in self.focus if token.partition(":")[0] not in excluded_columns)
        return replace(self, focus=focus, only_focus=False)


@dataclass(frozen=True)
class Selection:
    """Masks over a step table's rows."""

    visible: Mask
    selected: Mask | None
    """None if the query selects no subset of the visible rows."""
    marked: Mask | None
    episode_mask: Mask
    """A mask over the table's episodes: those that the filter leaves, or all if it leaves none."""
    error: QueryError | None = None
    """The error of an invalid `SelectionQuery.expression`. `selected` is then all False."""

    @property
    def highlighted(self) -> Mask | None:
        """The union of `selected` and `marked`, or None if both are None."""
        if self.selected is None or self.marked is None:
            return self.marked if self.selected is None else self.selected
        return self.selected | self.marked

    @property
    def highlighted_or_visible(self) -> Mask:
        highlighted_mask = self.highlighted
        return self.visible if highlighted_mask is None else highlighted_mask


def select_steps(
    table: StepTable, positions: Array, query: SelectionQuery, lasso_positions: Array | None = None
) -> Selection:
    """Evaluate `query` on `table`, ignoring criteria that name a missing column, category or episode.

    An invalid `query.expression` is not ignored: it selects no row, and sets `Selection.error`.

    Args:
        table: The steps to select from.
        positions: Each row's coordinates, shape (len(table), 2). They are x and y in `query.expression`.
        query: The selection criteria.
        lasso_positions: The coordinates in the embedding of `query.lasso`, if that is another one.
    """
    try:
        matched = (
            evaluate_query(table, parse_query(query.expression), positions) if query.expression else None
        )
    except QueryError as error:
        unfiltered = select_steps(table, positions, SelectionQuery(hidden_ranges=query.hidden_ranges))
        # The traceback would keep the evaluation's arrays alive while the selection is cached.
        return replace(unfiltered, selected=np.zeros(len(table), np.bool_), error=error.with_traceback(None))
    episode_focus, step_focus = _compute_focus_masks(table, query.focus)
    episode_filter = _intersect_masks(episode_focus, matched)
    focus_mask = _intersect_masks(episode_filter, step_focus)
    visible = (
        focus_mask.copy() if query.only_focus and focus_mask is not None else np.ones(len(table), np.bool_)
    )
    if (hidden := _compute_range_mask(table, query.hidden_ranges)) is not None:
        visible &= ~hidden
    if (in_category := _compute_category_mask(table, query.category_filter)) is not None:
        visible &= in_category
    in_lasso = None
    if query.lasso:
        in_polygon = find_points_in_polygon(
            positions if lasso_positions is None else lasso_positions, np.reshape(query.lasso, (-1, 2))
        )
        in_lasso = _intersect_masks(in_polygon, _compute_category_mask(table, query.lasso_category))
    selected_mask = _intersect_masks(None if query.only_focus else focus_mask, in_lasso)
    marked_mask = _compute_range_mask(table, query.marked_ranges)
    # The reward view and the player need at least one episode.
    if query.only_focus and episode_filter is not None and episode_filter.any():
        episode_mask = find_episodes_with_rows(table, episode_filter)
    else:
        episode_mask = np.ones(len(table.episodes), np.bool_)
    return Selection(
        visible=visible,
        selected=None if selected_mask is None else selected_mask & visible,
        marked=None if marked_mask is None else marked_mask & visible,
        episode_mask=episode_mask,
    )


def find_episodes_with_rows(table: StepTable, row_mask: Mask) -> Mask:
    """Return a mask over `table.episodes`: those with at least one row in `row_mask`."""
    episode_mask: Mask = np.logical_or.reduceat(row_mask, table.starts[:-1])
    return episode_mask


def find_condition_rows(table: StepTable, condition: Condition) -> Mask:
    """Return a mask of the rows whose episode was played in `condition`."""
    return table.repeat_per_row([episode.condition == condition for episode in table.episodes])


def list_row_conditions(table: StepTable, conditions: Sequence[Condition], row_mask: Mask) -> list[Condition]:
    """Return those of `conditions` that have a row in `row_mask`, in the same order."""
    episode_indices = np.flatnonzero(find_episodes_with_rows(table, row_mask))
    present_conditions = {table.episodes[index].condition for index in episode_indices}
    return [condition for condition in conditions if condition in present_conditions]


def find_points_in_polygon(points: Array, polygon: Array) -> Mask:
    """Return a mask of the `points` inside `polygon`, by the even-odd rule. Both have shape (n, 2).

    A rasterised polygon classifies most points. Only those near an edge are tested exactly.
    """
    low, high = polygon.min(axis=0), polygon.max(axis=0)
    is_inside = np.zeros(len(points), np.bool_)
    if (high <= low).any():
        return is_inside
    x, y = points[:, 0], points[:, 1]
    rows = np.flatnonzero((x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1]))
    scale = (LASSO_GRID_SIZE - 1) / (high - low)
    grid = np.zeros((LASSO_GRID_SIZE, LASSO_GRID_SIZE), np.uint8)
    outline = [((polygon - low) * scale).astype(np.int32)]
    cv2.fillPoly(grid, outline, _INTERIOR_CELL)
    cv2.polylines(grid, outline, isClosed=True, color=_EDGE_CELL, thickness=5)
    cells = grid[
        ((y[rows] - low[1]) * scale[1]).astype(np.intp), ((x[rows] - low[0]) * scale[0]).astype(np.intp)
    ]
    is_inside[rows] = cells == _INTERIOR_CELL
    edge_rows = rows[cells == _EDGE_CELL]
    x, y = x[edge_rows].astype(np.float64), y[edge_rows].astype(np.float64)
    has_odd_crossings = np.zeros(len(edge_rows), np.bool_)
    for (x1, y1), (x2, y2) in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
        in_y_range = np.flatnonzero((y1 > y) != (y2 > y))
        has_odd_crossings[in_y_range] ^= x[in_y_range] < x1 + (y[in_y_range] - y1) * (x2 - x1) / (y2 - y1)
    is_inside[edge_rows] = has_odd_crossings
    return is_inside


def _intersect_masks(first: Mask | None, second: Mask | None) -> Mask | None:
    """Intersect two masks, where None means no constraint."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _compute_category_mask(table: StepTable, token: str) -> Mask | None:
    if (category := table.find_category(token)) is None:
        return None
    column, code = category
    return table.get_categories(column).get_row_mask([code])


def _compute_focus_masks(table: StepTable, tokens: tuple[str, ...]) -> tuple[Mask | None, Mask | None]:
    """Return the mask of the tokens of `EPISODE_LEVEL_COLUMNS`, and that of the other tokens."""
    codes_by_column: dict[str, list[int]] = defaultdict(list)
    for column, code in filter(None, map(table.find_category, tokens)):
        codes_by_column[column].append(code)
    agent_mask: Mask | None = None
    episode_mask: Mask | None = None
    step_mask: Mask | None = None
    for column, codes in codes_by_column.items():
        mask = table.get_categories(column).get_row_mask(codes)
        if column in AGENT_COLUMNS:
            agent_mask = mask if agent_mask is None else agent_mask | mask
        elif column in EPISODE_LEVEL_COLUMNS:
            episode_mask = _intersect_masks(episode_mask, mask)
        else:
            step_mask = _intersect_masks(step_mask, mask)
    return _intersect_masks(agent_mask, episode_mask), step_mask


def _compute_range_mask(table: StepTable, ranges: tuple[ValueRange, ...]) -> Mask | None:
    """Return the union of `ranges`, or None if none of them applies to `table`."""
    masks = []
    for column, low, high, first, last in ranges:
        first_row = table.find_row(*first) if first else 0
        last_row = table.find_row(*last) if last else len(table)
        if column in table.numeric_columns and first_row is not None and last_row is not None:
            rows = slice(first_row, last_row + 1)
            values = table.get_values(column)[rows]
            mask = np.zeros(len(table), np.bool_)
            mask[rows] = (True if low is None else values >= low) & (True if high is None else values <= high)
            masks.append(mask)
    return np.logical_or.reduce(masks) if masks else None
