"""The columns that queries read and `export` writes. Both use this one definition."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import (
    CONDITION,
    DISAGREEMENT,
    DISTORTION,
    FINDING,
    FIRST_AGREEMENT,
    OUTCOME,
    OUTCOME_SOURCE,
    TEXT_PREFIX,
    Column,
    describe_column,
)
from rlvisitor.analysis.core.query.syntax import ColumnName, Query, QueryError, iterate_nodes
from rlvisitor.analysis.core.steps import StepTable

POSITION_COLUMNS = ("x", "y")
FIRST_COLUMNS = ("agent", "episode", "t", "action", "reward", "terminated", "truncated")
_EPISODE_COLUMNS = ("env", "run", "checkpoint", CONDITION, OUTCOME, OUTCOME_SOURCE)
# These are numbers that also have names. They exist only if some episode has them.
_NUMBERED_CATEGORIES = ("action", "checkpoint")
# No menu of the dashboard lists these.
_UNLISTED_COLUMNS = {
    column.key: column
    for column in (
        Column("terminated", "Terminated", "True on the last step of an episode that terminated."),
        Column("truncated", "Truncated", "True on the last step of an episode that was truncated."),
        Column("env", "Environment", "The environment's id.", is_categorical=True),
        Column(OUTCOME_SOURCE, "Outcome source", "What the outcome was judged from.", is_categorical=True),
        Column("x", "Map x", "The horizontal coordinate on the map."),
        Column("y", "Map y", "The vertical coordinate on the map."),
    )
}
_DEPENDENCY_BY_COLUMN = {
    **dict.fromkeys((*POSITION_COLUMNS, DISTORTION, "st-dbscan", "hdbscan"), "the map"),
    **dict.fromkeys((FINDING, DISAGREEMENT, FIRST_AGREEMENT), "the workspace's other episodes"),
    "label": "the labels",
}


def list_query_columns(table: StepTable, has_positions: bool = False) -> dict[str, Column]:
    """Return the columns of `table` by key, in the order of an export. `has_positions` adds x and y.

    `StepTable.get_categories` gives the values of a categorical one, and `read_numbers` those of the others.
    """
    keys = [
        *(
            key
            for key in (*FIRST_COLUMNS, *_EPISODE_COLUMNS)
            if key in table.columns or key not in _NUMBERED_CATEGORIES
        ),
        *(key for key in table.columns if key.startswith(TEXT_PREFIX)),
        *table.numeric_columns,
        *table.columns,
        *(POSITION_COLUMNS if has_positions else ()),
    ]
    return {key: table.columns.get(key) or _UNLISTED_COLUMNS.get(key) or describe_column(key) for key in keys}


def is_text_column(column: Column) -> bool:
    """Return whether `column` has only categories, and no numbers."""
    return column.is_categorical and column.key not in _NUMBERED_CATEGORIES


def read_numbers(table: StepTable, key: str, positions: Array | None = None) -> Array:
    """Return the numeric or boolean column `key`, with NaN for the episodes that lack it.

    Args:
        table: The steps.
        key: A key of `list_query_columns` whose column is not text.
        positions: Each row's coordinates on a map, for x and y.
    """
    if key in POSITION_COLUMNS and positions is not None:
        return positions[:, POSITION_COLUMNS.index(key)]
    if key in ("terminated", "truncated"):
        flags = np.zeros(len(table), np.bool_)
        flags[table.starts[1:] - 1] = [getattr(episode.info, key) for episode in table.episodes]
        return flags
    if key == "checkpoint":
        training_steps = (episode.agent.spec.training_step for episode in table.episodes)
        return table.repeat_per_row([np.nan if step is None else step for step in training_steps])
    return table.get_values(key) if key in table.columns else np.full(len(table), np.nan)


def validate_self_contained(query: Query, subject: str) -> None:
    """Raise `QueryError` if `query` reads a column that its episode alone does not determine.

    Args:
        query: A query that is to be stored, and evaluated on episodes that are recorded later.
        subject: The start of the error message, such as "A saved query".
    """
    for node in iterate_nodes(query.root):
        if isinstance(node, ColumnName) and (dependency := _DEPENDENCY_BY_COLUMN.get(node.key)):
            raise QueryError(
                f"{subject} cannot use the column {node.key!r}, because it changes with {dependency}.",
                node.position,
            )
