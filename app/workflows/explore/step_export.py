"""Export of the step table as a DataFrame, a Parquet file or a CSV file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.columns import CONDITION, TEXT_PREFIX
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.query.columns import FIRST_COLUMNS
from rlvisitor.analysis.core.query.syntax import Query, QueryError
from rlvisitor.app.url_state import ExploreState, extract_query_string
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.app.workflows.explore.export_table import ExportTable
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd

# In a CSV file, these and the imported text columns can contain text that a user chose.
USER_TEXT_COLUMNS = ("label", "env", "run", CONDITION, "author")


def build_steps_dataframe(
    store: Store,
    env: str | None = None,
    progress: Progress = ignore_progress,
    trust: bool = False,
    query: Query | None = None,
) -> pd.DataFrame:
    """Return the steps of `env` (default: all) that `query` selects, with x and y from each latest map."""
    import pandas as pd

    catalog = store.load_catalog()
    environments = [catalog.get_environment(env)] if env else catalog.environments
    tables = [
        ExportTable.from_environment(store, environment, progress, trust)
        for environment in environments
        if environment.episodes
    ]
    masks = _select_rows(tables, query) if query else [None] * len(tables)
    dataframes = [table.build_dataframe(mask) for table, mask in zip(tables, masks, strict=True)]
    if len({dataframe["action"].dtype == object for dataframe in dataframes}) > 1:
        # A Parquet column cannot mix scalars and lists.
        for dataframe in dataframes:
            dataframe["action"] = [_convert_action_to_array(action) for action in dataframe["action"]]
    return pd.concat(dataframes, ignore_index=True) if dataframes else pd.DataFrame(columns=FIRST_COLUMNS)


def _select_rows(tables: Sequence[ExportTable], query: Query) -> Sequence[Mask | None]:
    """Evaluate `query` on each table. It must fit one of them. In the others, a missing column is NaN."""
    masks: list[Mask | None] = []
    errors: list[QueryError] = []
    for table in tables:
        try:
            masks.append(table.select_rows(query))
        except QueryError as error:
            errors.append(error)
            if len(errors) == len(tables):
                # The error that comes last in the text is from the table that fits best.
                raise max(errors, key=lambda error: error.position) from None
            masks.append(None)
    return [
        table.select_rows(query, allow_unknown_names=True) if mask is None else mask
        for table, mask in zip(tables, masks, strict=True)
    ]


def _convert_action_to_array(action: Any) -> Array | None:
    return (
        np.atleast_1d(action).astype(float)
        if action is not None and (np.ndim(action) or not np.isnan(action))
        else None
    )


def build_selection_dataframe(
    store: Store, workspace_cache: WorkspaceCache, link: str, query: Query | None = None
) -> pd.DataFrame:
    """Return the steps that a link to Explore highlights, or else shows, with x and y from its embedding.

    If `query` is given, only the steps that it also selects are returned.
    """
    state = ExploreState.parse(extract_query_string(link))
    embedded_steps = workspace_cache.get_embedded_steps(workspace_cache.get_environment(state.env), state.map)
    positions = embedded_steps.spatial_index.positions if embedded_steps.embedding else None
    table = ExportTable(store, embedded_steps.table, lambda: positions)
    mask = embedded_steps.select(state.query).highlighted_or_visible
    return table.build_dataframe(mask & table.select_rows(query) if query else mask)


def validate_table_suffix(output_path: Path) -> str:
    return validate_suffix(output_path, ".parquet", ".csv")


def write_steps(dataframe: pd.DataFrame, output_path: Path) -> int:
    """Write Parquet or CSV according to the suffix of `output_path`, and return the number of rows."""
    if dataframe.empty:
        raise VisitorError("There are no steps to export.")
    if validate_table_suffix(output_path) == ".csv" and dataframe["action"].dtype == object:
        dataframe["action"] = [
            action if action is None else json.dumps(action.tolist()) for action in dataframe["action"]
        ]
    text_columns = [
        name for name in dataframe.columns if name in USER_TEXT_COLUMNS or name.startswith(TEXT_PREFIX)
    ]
    write_table(dataframe, output_path, text_columns)
    return len(dataframe)


def write_table(dataframe: pd.DataFrame, output_path: Path, text_columns: Sequence[str]) -> None:
    """Write Parquet or CSV. In CSV, escape the `text_columns` that a spreadsheet would evaluate."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if is_csv := validate_table_suffix(output_path) == ".csv":
        dataframe = dataframe.assign(
            **{
                name: dataframe[name].str.replace(r"^([=+@\t\r-])", r"'\1", regex=True)
                for name in text_columns
            }
        )
    write_file = pyarrow.csv.write_csv if is_csv else pyarrow.parquet.write_table
    with write_external_file(output_path) as temp_path:
        write_file(pa.Table.from_pandas(dataframe, preserve_index=False), temp_path)
