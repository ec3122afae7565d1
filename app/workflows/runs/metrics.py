"""The metrics of runs by training step: logged scalars, and statistics of each checkpoint's episodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunEntry
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.app.workflows.runs.logged_series import list_logged_names, read_logged_series
from rlvisitor.app.workflows.runs.metric_names import (
    EPISODE_METRIC_TITLES,
    LOGGED_PREFIX,
    QUERY_PREFIX,
    REWARD_TERM_PREFIX,
    MetricInfo,
    describe_metric,
    make_logged_name,
)
from rlvisitor.app.workflows.runs.step_metrics import (
    compute_query_frequencies,
    compute_reward_terms,
    list_reward_terms,
    list_saved_queries,
)
from rlvisitor.cache.store import Store

__all__ = [
    "MetricInfo",
    "MetricSeries",
    "choose_condition_name",
    "choose_run_conditions",
    "compute_recorded_metric",
    "describe_metric",
    "list_metrics",
    "list_run_agents",
    "load_series",
    "load_series_in_conditions",
]


@dataclass(frozen=True, eq=False)
class MetricSeries:
    """All values of one metric in one run. `ScalarSeries` describes `steps` and `values`."""

    steps: Array
    values: Array
    agent_ids: tuple[str, ...] | None = None
    """The checkpoint of each value of a recorded metric. None for a logged one."""

    @property
    def scalars(self) -> ScalarSeries:
        return ScalarSeries(self.steps, self.values)


def list_metrics(store: Store, environment: Environment) -> list[MetricInfo]:
    """Return the metrics that any run of `environment` has: the recorded ones, then the logged by name."""
    names = [
        name
        for name in EPISODE_METRIC_TITLES
        if any(getattr(group, name) is not None for agent in environment.agents for group in agent.conditions)
    ]
    names += [REWARD_TERM_PREFIX + name for name in list_reward_terms(store, environment)]
    names += [QUERY_PREFIX + label.name for label in list_saved_queries(store, environment)]
    scalar_names = {name for run in list_runs(store, environment) for name in list_logged_names(store, run)}
    return [*map(describe_metric, [*names, *sorted(map(make_logged_name, scalar_names))])]


def choose_condition_name(environment: Environment, condition_name: str | None = None) -> str:
    """Return `condition_name`, or by default the listed condition that most agents of `environment` have.

    Raises:
        VisitorError: If no episode of `environment` has the condition `condition_name`.
    """
    if not condition_name:
        agent_counts = Counter(
            group.name for agent in environment.agents for group in agent.listed_conditions
        )
        names = (condition.name for condition in environment.listed_conditions)
        return max(names, key=agent_counts.__getitem__, default="")
    if condition_name not in (known_names := [condition.name for condition in environment.conditions]):
        raise VisitorError(
            f"{environment.title} has no condition {condition_name!r}. "
            f"Its conditions: {', '.join(map(repr, known_names))}."
        )
    return condition_name


def choose_run_conditions(
    environment: Environment, run_sets: Iterable[Sequence[RunEntry]], condition_name: str | None = None
) -> dict[str, str]:
    """Return the name of each run's condition by run id, which is the same within each of `run_sets`.

    It is that of `choose_condition_name`. Without `condition_name`, a set that has no episode in that one
    gets its own, as in a sweep over an environment argument.
    """
    common_name = choose_condition_name(environment, condition_name)
    conditions: dict[str, str] = {}
    for runs in run_sets:
        agents = tuple(agent for run in runs for agent in run.agents)
        has_common = condition_name or any(agent.find_group(common_name) for agent in agents)
        own_name = None if has_common else choose_condition_name(replace(environment, agents=agents))
        conditions |= dict.fromkeys((run.id for run in runs), own_name or common_name)
    return conditions


def load_series_in_conditions(
    store: Store, environment: Environment, runs: Sequence[RunEntry], name: str, conditions: Mapping[str, str]
) -> dict[str, MetricSeries]:
    """Return `load_series` of each run in its own condition, which `conditions` gives by run id."""
    series_by_run: dict[str, MetricSeries] = {}
    for condition_name in {conditions[run.id] for run in runs}:
        condition_runs = [run for run in runs if conditions[run.id] == condition_name]
        series_by_run |= load_series(store, environment, condition_runs, name, condition_name)
    return series_by_run


def load_series(
    store: Store,
    environment: Environment,
    runs: Sequence[RunEntry],
    name: str,
    condition_name: str | None = None,
) -> dict[str, MetricSeries]:
    """Return the metric `name` by run id, for those of `runs` that have it.

    A recorded metric is that of `compute_recorded_metric`, at each checkpoint that has a training step.
    """
    if not describe_metric(name).is_recorded:
        scalar_name = name.removeprefix(LOGGED_PREFIX)
        return {
            run.id: MetricSeries(*series)
            for run in runs
            if (series := read_logged_series(store, run, scalar_name)) is not None and len(series.steps)
        }
    agents = [agent for run in runs for agent in run.agents if agent.spec.training_step is not None]
    values = compute_recorded_metric(store, environment, agents, name, condition_name)
    return {
        run.id: MetricSeries(
            np.array([agent.spec.training_step for agent in checkpoints], np.int64),
            np.array([values[agent.id] for agent in checkpoints], np.float64),
            tuple(agent.id for agent in checkpoints),
        )
        for run in runs
        if (checkpoints := [agent for agent in run.agents if agent.id in values])
    }


def compute_recorded_metric(
    store: Store,
    environment: Environment,
    agents: Sequence[AgentEntry],
    name: str,
    condition_name: str | None = None,
) -> dict[str, float]:
    """Return the recorded metric `name` by agent id, in the condition of `choose_condition_name`.

    An agent is omitted if it has no episode in that condition, or lacks the signals that the metric needs.

    Raises:
        VisitorError: If `name` is not that of a recorded metric, or the condition or saved query is unknown.
    """
    if not describe_metric(name).is_recorded:
        raise VisitorError(
            f"{name!r} is not a recorded metric. Expected {', '.join(EPISODE_METRIC_TITLES)}, "
            f"{REWARD_TERM_PREFIX}NAME or {QUERY_PREFIX}NAME."
        )
    condition_name = choose_condition_name(environment, condition_name)
    agents = [agent for agent in agents if not agent.spec.is_off_policy]
    groups = {agent.id: group for agent in agents if (group := agent.find_group(condition_name))}
    if name in EPISODE_METRIC_TITLES:
        return {
            agent_id: value
            for agent_id, group in groups.items()
            if (value := getattr(group, name)) is not None
        }
    runs = [run for run in list_run_agents(environment) if any(agent.id in groups for agent in run)]
    values: dict[str, float] = {}
    if name.startswith(REWARD_TERM_PREFIX):
        for run in runs:
            terms = compute_reward_terms(store, run, condition_name)
            values |= terms.get(name.removeprefix(REWARD_TERM_PREFIX), {})
    else:
        labels = {label.name: label for label in list_saved_queries(store, environment)}
        if (label := labels.get(label_name := name.removeprefix(QUERY_PREFIX))) is None:
            raise VisitorError(
                f"{environment.title} has no saved query {label_name!r}. "
                f"Its saved queries: {', '.join(map(repr, labels)) or 'none'}."
            )
        for run in runs:
            values |= compute_query_frequencies(store, environment, run, label, condition_name)
    return {agent_id: values[agent_id] for agent_id in groups if agent_id in values}


def list_run_agents(environment: Environment) -> list[list[AgentEntry]]:
    """Return the checkpoints of each run of `environment`, without reading the runs' files."""
    agents_by_run: dict[str, list[AgentEntry]] = defaultdict(list)
    for agent in environment.agents:
        agents_by_run[agent.spec.run].append(agent)
    return [*agents_by_run.values()]
