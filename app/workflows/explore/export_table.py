"""One environment's steps with exactly the columns of `export`, for queries and DataFrames."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlvisitor.analysis.annotation.label_masks import build_label_masks, convert_masks_to_categories
from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.query.columns import (
    FIRST_COLUMNS,
    POSITION_COLUMNS,
    is_text_column,
    list_query_columns,
    read_numbers,
)
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.syntax import Query
from rlvisitor.analysis.core.steps import Categories, StepTable
from rlvisitor.app.workflows.embedding.fit import filter_usable_embeddings, read_positions, update_embedding
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository
from rlvisitor.cache.repositories.labels import LabelRepository
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd


class ExportTable:
    """A step table with the user's labels and a map's coordinates, both computed on first use.

    Args:
        store: The workspace's storage.
        table: The steps. Its computed columns, such as clusters, are dropped.
        load_positions: Returns each row's coordinates, or None if there is no map.
    """

    def __init__(self, store: Store, table: StepTable, load_positions: Callable[[], Array | None]) -> None:
        self._store, self._load_positions = store, load_positions
        labels = _load_labels(store)
        self.table = table.with_computed_columns(
            {"label": lambda: _build_label_categories(table, labels)} if labels else {}, {}
        )

    @classmethod
    def from_environment(
        cls, store: Store, environment: Environment, progress: Progress = ignore_progress, trust: bool = False
    ) -> ExportTable:
        """Read all steps of `environment`. The coordinates are those on its latest map."""
        table = read_step_table(store, environment.agents)
        return cls(store, table, lambda: _load_latest_positions(store, environment, table, progress, trust))

    def select_rows(self, query: Query, *, allow_unknown_names: bool = False) -> Mask:
        """Call `evaluate_query`. The map is read only if `query` uses x or y."""
        positions = None if query.columns.isdisjoint(POSITION_COLUMNS) else self._positions
        return evaluate_query(self.table, query, positions, allow_unknown_names=allow_unknown_names)

    def build_dataframe(self, mask: Mask | None = None) -> pd.DataFrame:
        """Return the rows of `mask`, by default all."""
        import pandas as pd

        table, rows = self.table, slice(None) if mask is None else mask
        columns: dict[str, object] = dict.fromkeys(FIRST_COLUMNS)
        for key, column in list_query_columns(table, self._positions is not None).items():
            if key == "label":
                if (names := _join_label_names(table.get_categories(key))) is not None:
                    columns[key] = pd.array(names[rows], "str")
            elif is_text_column(column):
                categories = table.get_categories(key)
                columns[key] = pd.array(categories.keys, "str").take(categories.codes[rows])
            else:
                columns[key] = read_numbers(table, key, self._positions)[rows]
        if not all("action" in episode.stored_columns for episode in table.episodes):
            columns["action"] = self._read_action_arrays()[rows]
        return pd.DataFrame(columns)

    @cached_property
    def _positions(self) -> Array | None:
        return self._load_positions()

    def _read_action_arrays(self) -> Array:
        """Return an object array with each step's action as a vector, or all NaN if there are no actions."""
        table = self.table
        if all(agent.spec.action.kind == "none" for agent in table.agents):
            return np.full(len(table), np.nan)
        episode_actions = (self._store.open_episode(episode.info.id).actions for episode in table.episodes)
        vectors = (
            row.ravel() if row.size else None for actions in episode_actions for row in actions.astype(float)
        )
        return np.fromiter(vectors, object, len(table))


def _load_latest_positions(
    store: Store, environment: Environment, table: StepTable, progress: Progress, trust: bool
) -> Array | None:
    stored_specs = EmbeddingRepository(store).list_specs(environment.key)
    specs = filter_usable_embeddings(environment, stored_specs, lambda: table.columns) or stored_specs
    if not specs:
        return None
    try:
        update_embedding(store, environment, specs[0], progress, trust)
    except VisitorError as error:
        warnings.warn(f"Some steps of {environment.title} have no x and y. {error}", stacklevel=2)
    return read_positions(store, specs[0], table)[0]


def _load_labels(store: Store) -> tuple[Label, ...]:
    try:
        return LabelRepository(store).load_labels()
    except VisitorError as error:
        warnings.warn(f"The steps have no labels. {error} Undo restores the previous labels.", stacklevel=2)
        return ()


def _build_label_categories(table: StepTable, labels: tuple[Label, ...]) -> Categories:
    """Return a category for every label, so that a query may name one that has no steps in `table`."""
    empty_masks = dict.fromkeys((label.name for label in labels), np.zeros(len(table), np.bool_))
    return convert_masks_to_categories(empty_masks | build_label_masks(table, labels), len(table))


def _join_label_names(categories: Categories) -> Array | None:
    """Return each row's label names joined by "; ", or None if no row has a label."""
    if not categories.codes.any():
        return None
    names = np.full(len(categories.codes), "", object)
    for name, mask in (categories.masks or {}).items():
        names[mask] = np.where(names[mask] == "", name, names[mask] + f"; {name}")
    names[categories.codes == 0] = None
    return names
