"""Success definitions: an episode succeeds if the user's query selects any of its steps."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rlvisitor.analysis.core.columns import CONDITION, OUTCOME, OUTCOME_SOURCE
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.query.columns import list_query_columns, validate_self_contained
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.query.syntax import ColumnName, Query, QueryError, iterate_nodes
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable

_REASON_BY_COLUMN = {
    **dict.fromkeys((OUTCOME, OUTCOME_SOURCE), "it is the result of the definition"),
    **dict.fromkeys(
        ("env", "run", "checkpoint", "agent", "episode", CONDITION),
        "success must depend only on what happened in an episode",
    ),
}


def parse_definition(expression: str) -> Query:
    """Parse a success definition.

    Raises:
        QueryError: If `expression` is invalid, or uses a column that an episode's steps do not determine.
    """
    query = parse_query(expression)
    validate_self_contained(query, "A success definition")
    for node in iterate_nodes(query.root):
        if isinstance(node, ColumnName) and (reason := _REASON_BY_COLUMN.get(node.key)):
            raise QueryError(
                f"A success definition cannot use the column {node.key!r}, because {reason}.", node.position
            )
    return query


def evaluate_definition(query: Query, episodes: Iterable[EpisodeSteps]) -> dict[str, bool | None]:
    """Return, by id, whether `query` selects a step of each of one agent's `episodes`.

    The result is None for an episode that lacks a column of `query`. The exception is a key of a simulator's
    `info`, which an environment may set only at some events: it is NaN, as at the other steps.
    """
    episodes_by_keys: dict[frozenset[str], list[EpisodeSteps]] = defaultdict(list)
    for episode in episodes:
        episodes_by_keys[frozenset(episode.stored_columns)].append(episode)
    results: dict[str, bool | None] = {}
    for group in episodes_by_keys.values():
        table, is_imported = StepTable(group), group[0].agent.spec.is_imported
        missing_keys = query.columns.difference(list_query_columns(table))
        if any(is_imported or not key.startswith(INFO_PREFIX) for key in missing_keys):
            results |= dict.fromkeys(table.episode_index_by_id)
        else:
            mask = evaluate_query(table, query, allow_unknown_names=True)
            matches = np.logical_or.reduceat(mask, table.starts[:-1]).tolist()
            results.update(zip(table.episode_index_by_id, matches, strict=True))
    return results
