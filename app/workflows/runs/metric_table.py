"""The selection of series that `metrics` returns, and their export as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunEntry
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.app.workflows.runs.metric_names import REWARD_TERM_PREFIX, describe_metric
from rlvisitor.app.workflows.runs.metrics import (
    choose_run_conditions,
    list_metrics,
    load_series_in_conditions,
)
from rlvisitor.app.workflows.runs.step_metrics import compute_reward_terms
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd

TEXT_COLUMNS = ("env", "run", "name", "agent", "condition")
MAX_LISTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class RunSeries:
    """All values of one metric in one run."""

    env: str
    run: str
    name: str
    steps: Array = field(repr=False)
    values: Array = field(repr=False)
    agents: tuple[str, ...] | None = field(repr=False)
    """The id of each value's checkpoint. Like `condition`, it is None for a logged metric."""
    condition: str | None


def select_series(
    store: Store,
    environments: Sequence[Environment],
    names: Sequence[str] = (),
    run_names: Sequence[str] = (),
    condition_name: str | None = None,
) -> list[RunSeries]:
    """Return the series of `environments`, by environment, metric and run.

    Args:
        names: The metrics. Defaults to all.
        run_names: The names or ids of the runs. Defaults to all.
        condition_name: The condition of recorded metrics. An environment that lacks it is omitted. Defaults
            to that of `choose_condition_name`, or to a run's own if the run has no episode in that one.

    Raises:
        VisitorError: If no environment has one of `names` or `run_names`, or the condition.
    """
    if condition_name:
        condition_names = [[condition.name for condition in env.conditions] for env in environments]
        _validate_known([condition_name], [name for known in condition_names for name in known], "condition")
        environments = [
            env for env, known in zip(environments, condition_names, strict=True) if condition_name in known
        ]
    runs_by_env = [list_runs(store, environment) for environment in environments]
    all_runs = [run for runs in runs_by_env for run in runs]
    run_ids = {run.id for run in all_runs}
    _validate_known(
        [name for name in run_names if name not in run_ids], [run.name for run in all_runs], "run"
    )
    selected_series: list[RunSeries] = []
    known_names: list[str] = []
    for environment, runs in zip(environments, runs_by_env, strict=True):
        conditions = choose_run_conditions(environment, ([run] for run in runs), condition_name)
        needs_terms = not names or any(name.startswith(REWARD_TERM_PREFIX) for name in names)
        env_names = _list_names(store, environment, runs if needs_terms else (), conditions)
        known_names += env_names
        selected_runs = [run for run in runs if not run_names or {run.name, run.id} & {*run_names}]
        for name in [name for name in dict.fromkeys(names) if name in env_names] if names else env_names:
            selected_series += _load_run_series(store, environment, selected_runs, name, conditions)
    _validate_known(names, known_names, "metric")
    return selected_series


def build_metrics_dataframe(series_list: Sequence[RunSeries]) -> pd.DataFrame:
    """Return one row for each value of `series_list`."""
    import pandas as pd

    lengths = np.array([len(series.steps) for series in series_list], np.intp)

    def repeat_text(texts: list[str | None]) -> pd.Series:
        return pd.Series(texts, dtype="str").repeat(lengths).reset_index(drop=True)

    agent_ids = np.full(lengths.sum(), None, object)
    for series, end in zip(series_list, lengths.cumsum(), strict=True):
        if series.agents:
            agent_ids[end - len(series.agents) : end] = series.agents
    return pd.DataFrame(
        {
            "env": repeat_text([series.env for series in series_list]),
            "run": repeat_text([series.run for series in series_list]),
            "name": repeat_text([series.name for series in series_list]),
            "step": np.concatenate([np.zeros(0, np.int64), *(series.steps for series in series_list)]),
            "value": np.concatenate([np.zeros(0), *(series.values for series in series_list)]),
            "agent": pd.Series(agent_ids, dtype="str"),
            "condition": repeat_text([series.condition for series in series_list]),
        }
    )


def _list_names(
    store: Store, environment: Environment, runs: Sequence[RunEntry], conditions: Mapping[str, str]
) -> list[str]:
    """Return the names of `list_metrics`, and the reward terms of `runs` that its sample has missed."""
    names = [metric.name for metric in list_metrics(store, environment)]
    if any(name.startswith(REWARD_TERM_PREFIX) for name in names):
        for run in runs:
            terms = compute_reward_terms(store, run.agents, conditions[run.id])
            names += [REWARD_TERM_PREFIX + term for term in terms]
    return sorted(dict.fromkeys(names), key=lambda name: not describe_metric(name).is_recorded)


def _load_run_series(
    store: Store, environment: Environment, runs: Sequence[RunEntry], name: str, conditions: Mapping[str, str]
) -> list[RunSeries]:
    series_by_run = load_series_in_conditions(store, environment, runs, name, conditions)
    is_recorded = describe_metric(name).is_recorded
    return [
        RunSeries(environment.title, run.name, name, series.steps, series.values, series.agent_ids, condition)
        for run in runs
        if (series := series_by_run.get(run.id))
        for condition in [conditions[run.id] if is_recorded else None]
    ]


def _validate_known(names: Sequence[str], known_names: Sequence[str], kind: str) -> None:
    """Raise `VisitorError` for the first of `names` that is unknown, and list the nearest known ones."""
    known_names = [*dict.fromkeys(known_names)]
    for name in names:
        if name not in known_names:
            nearest_names = get_close_matches(name, known_names, MAX_LISTED_NAMES, cutoff=0)
            heading = f"The nearest {kind}s" if len(known_names) > MAX_LISTED_NAMES else f"Available {kind}s"
            raise VisitorError(
                f"There is no {kind} {name!r}. {heading}: {', '.join(map(repr, nearest_names)) or 'none'}."
            )
