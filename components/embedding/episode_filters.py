"""The menus that select episodes by condition or outcome, and the note that names a statistic's condition."""

import numpy as np
from dash import html

from rlvisitor.analysis.core.catalog import list_conditions
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.components.common.colours import compute_colouring
from rlvisitor.components.common.controls import Node, build_button, build_swatch


def build_filter_entries(table: StepTable, column_key: str) -> list[Node]:
    """Build a toggle for each category with episodes, or none if `table` lacks the episode-level column."""
    if column_key not in table.columns:
        return []
    categories = table.get_categories(column_key)
    palette = compute_colouring(table, column_key, {}, np.ones(len(table), np.bool_)).palette
    episode_counts = np.bincount(categories.codes[table.starts[:-1]]).tolist()
    codes = [code for code, episode_count in enumerate(episode_counts) if episode_count]
    if column_key == CONDITION:
        ranks = {condition.name: rank for rank, condition in enumerate(list_conditions(table.agents))}
        codes.sort(key=lambda code: ranks[categories.keys[code]])
    return [
        build_button(
            [
                build_swatch(palette[code]),
                html.Span(categories.labels[code], className="grow"),
                html.Small(format_count(episode_counts[code], "episode")),
            ],
            f"Select {categories.keys[code]}",
            "legend-entry",
            data_toggle={"focus": f"{column_key}:{categories.keys[code]}"},
        )
        for code in codes
    ]


def build_condition_note(condition_title: str) -> Node:
    """Build the note that a statistic covers one condition, or return None if `condition_title` is empty."""
    if not condition_title:
        return None
    return html.P(
        ["Only the condition ", html.B(condition_title), ". The Condition menu selects another."],
        className="hint",
    )
