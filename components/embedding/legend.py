"""The colour legend and the selection summary beside the embedding."""

from collections import defaultdict

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import get_evenly_spaced_indices
from rlvisitor.analysis.core.columns import CONDITION, OUTCOME, Column, describe_column
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.selection import Selection, SelectionQuery, ValueRange, find_episodes_with_rows
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.steps import Categories, StepTable
from rlvisitor.analysis.embedding.action_angle_umap import compute_action_directions
from rlvisitor.components.common.colours import GREY, Colouring, ColourScale
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_chip,
    build_segmented_control,
    build_swatch,
)

MAX_ENTRIES = 40
MAX_CHIPS = 12
MAX_CHIP_LENGTH = 60


def build_legend(column: Column, colouring: Colouring, side: str = "") -> list[Node]:
    """Build the legend of `column`. In a split view, `side` names the pane."""
    body: list[Node] = []
    if colouring.categories:
        body = _build_category_entries(column.key, colouring.categories, colouring.palette)
    elif colouring.scale:
        body = [_build_colour_bar(colouring.scale)]
    if colouring.has_missing_values:
        body.append(html.Div([build_swatch(GREY), "not available"], className="legend-entry"))
    return [
        html.H3([html.Small(f"{side} · ") if side else None, column.label]),
        html.Div(body, className="legend-body"),
        None if side else html.P(column.help, className="hint"),
    ]


def build_direction_legend(spec: ActionSpec) -> Node:
    """Build the legend of each action's target direction in action-angle UMAP."""
    if spec.kind == "discrete":
        names_by_arrow: dict[str, list[str]] = defaultdict(list)
        for name, (x, y) in zip(spec.names[:MAX_ENTRIES], compute_action_directions(spec), strict=False):
            if x or y:
                names_by_arrow["→↗↑↖←↙↓↘"[round(np.arctan2(y, x) / (np.pi / 4)) % 8]].append(name)
    else:
        names_by_arrow = {arrow: [f"more {name}"] for arrow, name in zip("→↑", spec.names, strict=False)}
    lines = [html.Div(f"{arrow} {', '.join(names)}") for arrow, names in names_by_arrow.items()]
    return html.Div(["Target directions:", *lines], className="hint")


def format_category(column_key: str, label: str) -> str:
    """Return a category's label, with its column's name if it is ambiguous outside a legend."""
    return f"{describe_column(column_key).label}: {label}" if column_key in (CONDITION, OUTCOME) else label


def _build_category_entries(key: str, categories: Categories, palette: list[str]) -> list[Node]:
    count = len(categories.keys)
    listed_codes = get_evenly_spaced_indices(count, MAX_ENTRIES)
    entries: list[Node] = [
        build_button(
            [build_swatch(palette[code]), html.Span(categories.labels[code])],
            f"Select {categories.labels[code]}",
            "legend-entry",
            data_toggle={"focus": f"{key}:{categories.keys[code]}"},
        )
        for code in listed_codes
    ]
    return entries + (
        [html.P(f"{len(listed_codes)} of {count:,} listed", className="hint")]
        if count > len(listed_codes)
        else []
    )


def _build_colour_bar(scale: ColourScale) -> html.Div:
    if scale.low == scale.high:
        return html.Div(
            [build_swatch(scale.stops[0]), f"always {format_number(scale.low)}"], className="legend-entry"
        )
    digits = 2 - int(np.floor(np.log10(scale.high - scale.low)))
    ticks = [format_number(value) for value in np.linspace(scale.low, scale.high, 5).round(digits)]
    if scale.clipped[0]:
        ticks[0] = f"≤ {ticks[0]}"
    if scale.clipped[1]:
        ticks[-1] = f"≥ {ticks[-1]}"
    bar = html.Div(
        style={"background": f"linear-gradient(to top, {', '.join(scale.stops)})"}, className="bar"
    )
    return html.Div(
        [bar, html.Div([html.Span(tick) for tick in ticks], className="ticks")], className="colour-bar"
    )


def build_selection_summary(table: StepTable, query: SelectionQuery, selection: Selection) -> list[Node]:
    chips = [
        build_chip(_format_focus_token(table, token), data_toggle={"focus": token})
        for token in query.focus[:MAX_CHIPS]
    ]
    if len(query.focus) > MAX_CHIPS:
        chips.append(build_chip(f"all {len(query.focus)} choices", data_set={"focus": None}))
    if query.expression:
        suffix = "…" if len(query.expression) > MAX_CHIP_LENGTH else ""
        chips.append(build_chip(query.expression[:MAX_CHIP_LENGTH] + suffix, data_set={"where": None}))
    if query.lasso:
        chips.append(build_chip("Lasso", data_set={"lasso": None}))
    for key, prefix, ranges in (("mark", "■", query.marked_ranges), ("hide", "Hide", query.hidden_ranges)):
        chips += [
            build_chip(f"{prefix} {_format_range(value_range)}", data_drop={key: index})
            for index, value_range in enumerate(ranges)
        ]
    if not chips:
        return []
    selected_mask = selection.highlighted_or_visible
    selected_count = np.count_nonzero(selected_mask)
    episode_count = np.count_nonzero(find_episodes_with_rows(table, selected_mask))
    counts = [
        html.P(f"{selected_count:,} of {len(table):,} steps", id="selection-count"),
        html.P(
            f"in {episode_count:,} of {format_count(len(table.episodes), 'episode')}", id="selection-episodes"
        ),
    ]
    has_filter_switch = bool(query.focus or query.expression) and not selection.error
    modes = [("false", "Highlight", "Grey the other steps"), ("true", "Filter", "Leave the other steps out")]
    clear_button = build_button(
        "Clear",
        "Clear the selection (Esc)",
        "link",
        data_set=dict.fromkeys(("focus", "where", "only", "lasso", "mark", "hide")),
        data_role="clear",
    )
    action_buttons = [
        build_button("Label these steps", "Name the selection (L)", "outline", data_label=""),
        build_button(
            "Correct them", "Train a copy of the agent to act differently here", "outline", data_correct=""
        ),
    ]
    return [
        html.Div([html.H3("Selection"), clear_button], className="flex-between"),
        html.P("None: the query is invalid.", className="error") if selection.error else html.Div(counts),
        html.Div(chips, className="chips"),
        build_segmented_control("only", modes, "false") if has_filter_switch else None,
        *(action_buttons if selection.highlighted is not None and selected_count else ()),
    ]


def describe_criteria(table: StepTable, query: SelectionQuery) -> str:
    """Return the focus, expression, lasso and marked ranges of `query` as one line."""
    terms = [
        *(_format_focus_token(table, token) for token in query.focus),
        query.expression,
        "Lasso" if query.lasso else "",
        *map(_format_range, query.marked_ranges),
    ]
    return " · ".join(filter(None, terms))


def _format_focus_token(table: StepTable, token: str) -> str:
    if (category := table.find_category(token)) is None:
        column_key, _, key = token.partition(":")
        if column_key != CONDITION:
            return "No longer exists"
        # A table with only one condition has no column for it.
        is_only_condition = table.episodes[0].condition.name == key
        return format_category(CONDITION, key) + ("" if is_only_condition else " (no longer exists)")
    column_key, code = category
    return format_category(column_key, table.get_categories(column_key).labels[code])


def _format_range(value_range: ValueRange) -> str:
    name = describe_column(value_range.column).label.lower()
    if value_range.low is None:
        bounds = "a time range" if value_range.high is None else f"{name} ≤ {format_number(value_range.high)}"
    else:
        bounds = (
            f"{name} ≥ {format_number(value_range.low)}"
            if value_range.high is None
            else f"{name} {format_number(value_range.low)} to {format_number(value_range.high)}"
        )
    return bounds + (
        ", in a time range"
        if value_range.first and (value_range.low, value_range.high) != (None, None)
        else ""
    )
