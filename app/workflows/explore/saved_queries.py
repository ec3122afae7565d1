"""Validation of the queries that labels store, and their evaluation on a whole workspace."""

import warnings
from collections.abc import Sequence

from rlvisitor.analysis.annotation.label_masks import (
    build_label_masks,
    convert_mask_to_spans,
    parse_saved_query,
)
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.query.columns import list_query_columns
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.names import replace_display_names, validate_columns
from rlvisitor.analysis.core.query.syntax import QueryError
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store


def prepare_saved_query(store: Store, environment: Environment, expression: str) -> str:
    """Return the text to store for `expression`, in which categories are named by their keys.

    Raises:
        QueryError: If it is invalid, does not fit the steps of `environment`, or depends on a map or labels.
    """
    query = parse_saved_query(expression)
    table = read_step_table(store, environment.agents, load_errors=[])
    evaluate_query(table, query)
    return (replace_display_names(table, query) if table.episodes else query).text.strip()


def resolve_labels(store: Store, labels: Sequence[Label]) -> list[Label]:
    """Return `labels` with the steps that their queries select added to `steps`.

    Warns about a query that is invalid, or that reads a column which no episode has any more.
    """
    if not any(label.query for label in labels):
        return list(labels)
    steps_by_name = {label.name: dict(label.steps) for label in labels}
    for environment in store.load_catalog().environments:
        query_labels = [label for label in labels if environment.key in label.query]
        # The catalog reports corrupt episodes.
        if query_labels and (table := read_step_table(store, environment.agents, load_errors=[])).episodes:
            for label in query_labels:
                _warn_about_unusable_query(table, label.name, label.query[environment.key])
            for name, mask in build_label_masks(table, query_labels).items():
                steps_by_name[name] |= convert_mask_to_spans(table, mask)
    return [label.model_copy(update={"steps": steps_by_name[label.name]}) for label in labels]


def _warn_about_unusable_query(table: StepTable, name: str, expression: str) -> None:
    try:
        validate_columns(parse_saved_query(expression), list_query_columns(table))
    except QueryError as error:
        warnings.warn(f"The query of the label {name!r} does not fit the steps. {error.reason}", stacklevel=2)
