"""The command that lists the logged and recorded metrics of runs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.app.cli.options import JsonOption, WorkspaceOption, open_workspace
from rlvisitor.app.cli.output import print_result, print_table
from rlvisitor.app.workflows.runs.metric_table import RunSeries

NO_METRICS_MESSAGE = (
    "No metrics. They come from logs, and from recorded checkpoints that have a training step."
)

cli = typer.Typer()


@cli.command("metrics")
def run_metrics(
    name: Annotated[
        list[str] | None,
        typer.Option(
            "--name", metavar="NAME", help="A metric, such as mean_return or train/loss. Default: all."
        ),
    ] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A run that `runs` lists. Default: all.")
    ] = None,
    env: Annotated[str | None, typer.Option(metavar="ID", help="Default: all environments.")] = None,
    condition: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For recorded metrics. Default: the one that most checkpoints have."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every value to a .parquet or .csv file.")
    ] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List logged scalars, and the return and other statistics of each checkpoint."""
    if out is not None:
        with open_workspace(workspace_root) as workspace:
            row_count = len(workspace.metrics(name, env, run=run, condition=condition, out=out))
        text = f"Wrote {format_count(row_count, 'value')} to {out}."
        print_result({"rows": row_count, "path": str(out)}, text, as_json)
        return
    with open_workspace(workspace_root) as workspace:
        series_list = workspace.metric_series(name, env, run=run, condition=condition)
    if as_json or not series_list:
        print_result({"series": [*map(_serialise_series, series_list)]}, NO_METRICS_MESSAGE, as_json)
        return
    for index, (heading, table_series) in enumerate(_split_tables(series_list).items()):
        print_result({}, ("\n" if index else "") + heading, as_json=False)
        (_print_series if name or run else _print_overview)(table_series)
    if not (name or run):
        print_result(
            {}, "\n--name NAME shows each run. --json and --out FILE give every value.", as_json=False
        )


def _split_tables(series_list: Sequence[RunSeries]) -> dict[str, list[RunSeries]]:
    """Return the series of each environment and condition, by heading. Logged ones are in its first table."""
    first_conditions = {series.env: series.condition for series in reversed(series_list) if series.condition}
    tables: dict[str, list[RunSeries]] = defaultdict(list)
    for series in series_list:
        condition = series.condition or first_conditions.get(series.env)
        suffix = f", recorded in the condition {condition!r}" if condition else ""
        tables[series.env + suffix].append(series)
    return tables


def _serialise_series(series: RunSeries) -> dict[str, Any]:
    # JSON has no NaN or infinity.
    values = series.values.astype(object)
    values[~np.isfinite(series.values)] = None
    return {
        "env": series.env,
        "run": series.run,
        "name": series.name,
        "steps": series.steps.tolist(),
        "values": values.tolist(),
        "agents": series.agents,
        "condition": series.condition,
    }


def _print_overview(series_list: Sequence[RunSeries]) -> None:
    """Print a row for each metric."""
    series_by_name: dict[str, list[RunSeries]] = defaultdict(list)
    for series in series_list:
        series_by_name[series.name].append(series)
    rows = (
        [
            name,
            "recorded" if items[0].agents else "logged",
            f"{len(items):,}",
            f"{sum(len(item.steps) for item in items):,}",
            _format_steps(items),
            " to ".join(dict.fromkeys(_format_extremes([item.values[-1] for item in items]))),
        ]
        for name, items in series_by_name.items()
    )
    print_table(["Metric", "Source", "Runs", "Points", "Steps", "Last values"], rows)


def _print_series(series_list: Sequence[RunSeries]) -> None:
    """Print a row for each metric and run."""
    rows = (
        [
            series.name,
            series.run,
            f"{len(series.steps):,}",
            _format_steps([series]),
            *map(format_number, series.values[[0, -1]].tolist()),
            *_format_extremes(series.values),
        ]
        for series in series_list
    )
    print_table(["Metric", "Run", "Points", "Steps", "First", "Last", "Min", "Max"], rows)


def _format_steps(series_list: Sequence[RunSeries]) -> str:
    first_step = min(series.steps.min() for series in series_list)
    last_step = max(series.steps.max() for series in series_list)
    return " to ".join(dict.fromkeys(f"{step:,}" for step in (first_step, last_step)))


def _format_extremes(values: Any) -> list[str]:
    """Format the minimum and the maximum of those `values` that are not NaN."""
    return [format_number(float(function.reduce(values))) for function in (np.fmin, np.fmax)]
