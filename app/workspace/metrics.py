"""The metrics of training runs."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.explore.step_export import validate_table_suffix, write_table
from rlvisitor.app.workflows.runs.metric_table import (
    TEXT_COLUMNS,
    RunSeries,
    build_metrics_dataframe,
    select_series,
)
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    import pandas as pd


class MetricMethods(WorkspaceBase):
    """The methods of `Workspace` that read logged and recorded scalars."""

    def metrics(
        self,
        name: str | Sequence[str] | None = None,
        env: str | None = None,
        *,
        run: str | Sequence[str] | None = None,
        condition: str | None = None,
        out: str | Path | None = None,
    ) -> pd.DataFrame:
        """Return the runs' logged scalars and the recorded metrics of their checkpoints, unthinned.

        Args:
            name: One or more metrics: a logged scalar's name, "mean_return", "success_rate", "mean_length",
                "reward_term:NAME" or "query:NAME". Defaults to all.
            env: The environment. Defaults to all of them.
            run: The names of one or more runs. Defaults to all.
            condition: The condition of the recorded metrics. Defaults to the one that most checkpoints have,
                or to a run's own if it lacks that.
            out: A .parquet or .csv file to also write the table to.

        Returns:
            One row for each value, with the columns env, run, name, step and value, and for a recorded metric
            agent and condition.

        Raises:
            VisitorError: If `name`, `env`, `run` or `condition` is unknown, or `out` cannot be written.
        """
        if out is not None:
            validate_table_suffix(expand_path(out))
        dataframe = build_metrics_dataframe(self.metric_series(name, env, run=run, condition=condition))
        if out is not None:
            write_table(dataframe, expand_path(out), TEXT_COLUMNS)
        return dataframe

    @retry_without_corrupt_files
    def metric_series(
        self,
        name: str | Sequence[str] | None = None,
        env: str | None = None,
        *,
        run: str | Sequence[str] | None = None,
        condition: str | None = None,
    ) -> list[RunSeries]:
        """Return the values of `metrics` as NumPy arrays.

        Args:
            name: One or more metrics, as for `metrics`. Defaults to all.
            env: The environment. Defaults to all of them.
            run: The names of one or more runs. Defaults to all.
            condition: The condition of the recorded metrics. Defaults to the one that most checkpoints have,
                or to a run's own if it lacks that.

        Returns:
            For each metric and run: its `env`, `run`, `name`, `steps`, `values`, `agents` and `condition`.

        Raises:
            VisitorError: If `name`, `env`, `run` or `condition` is unknown.
        """
        catalog = self._cache.get_catalog()
        environments = [catalog.get_environment(env)] if env else catalog.environments
        return select_series(self.store, environments, _list_names(name), _list_names(run), condition)


def _list_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [*(names or ())]
