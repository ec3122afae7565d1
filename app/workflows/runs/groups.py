"""The runs of an environment, and their groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.hyperparameters import get_spec_hyperparameters
from rlvisitor.analysis.core.run_identity import RunRecord
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.analysis.runs.grouping import group_runs
from rlvisitor.cache.store import Store

MAX_LISTED_NAMES = 10


def list_runs(store: Store, environment: Environment) -> list[RunEntry]:
    """Return the runs of `environment`, in the catalog's order."""
    return _build_runs(environment, store.run_records.load_records())


def list_run_groups(store: Store, environment: Environment) -> list[RunGroup]:
    """Return the groups of `environment`. Each run is in exactly one."""
    records = store.run_records.load_records()
    return group_runs(_build_runs(environment, records), records)


def get_run(runs: Sequence[RunEntry], name: str) -> RunEntry:
    """Return the run whose name or id is `name`, or raise `VisitorError`."""
    if run := next((run for run in runs if name in (run.name, run.id)), None):
        return run
    raise VisitorError(f"There is no run {name!r}. Runs: {_format_names(runs)}.")


def get_group(groups: Sequence[RunGroup], name: str) -> RunGroup:
    """Return the group `name`, or raise `VisitorError`."""
    if group := next((group for group in groups if group.name == name), None):
        return group
    raise VisitorError(f"There is no group {name!r}. Groups: {_format_names(groups)}.")


def find_environment(
    store: Store, environments: Sequence[Environment], kind: Literal["run", "group"], name: str
) -> Environment:
    """Return the one of `environments` that has the run or group `name`, or raise `VisitorError`."""
    list_items = list_runs if kind == "run" else list_run_groups
    items_by_env = [(environment, list_items(store, environment)) for environment in environments]
    matches = [
        environment
        for environment, items in items_by_env
        if any(item.name == name or (isinstance(item, RunEntry) and item.id == name) for item in items)
    ]
    if not matches:
        names = _format_names([item for _, items in items_by_env for item in items])
        raise VisitorError(f"There is no {kind} {name!r}. {kind.title()}s: {names or 'none'}.")
    if len(matches) > 1:
        titles = ", ".join(environment.title for environment in matches)
        raise VisitorError(
            f"Several environments have a {kind} {name!r}: {titles}. Select one with `env` (--env)."
        )
    return matches[0]


def _format_names(items: Sequence[RunEntry | RunGroup]) -> str:
    text = ", ".join(repr(item.name) for item in items[:MAX_LISTED_NAMES])
    return text if len(items) <= MAX_LISTED_NAMES else f"{text} and more, which `rlvisitor runs` lists"


def _build_runs(environment: Environment, records: Mapping[str, RunRecord]) -> list[RunEntry]:
    agents_by_run: dict[str, list[AgentEntry]] = defaultdict(list)
    for agent in environment.agents:
        agents_by_run[agent.run_id].append(agent)
    return [
        RunEntry(
            id=run_id,
            name=agents[0].spec.run,
            agents=tuple(agents),
            hyperparameters=hyperparameters | get_spec_hyperparameters(agents[0].spec),
            seed=(record.logged_seed if record.seed is None else record.seed) if record else None,
            has_known_hyperparameters=bool(hyperparameters),
        )
        for run_id, agents in agents_by_run.items()
        for record in [records.get(run_id)]
        for hyperparameters in [record.logged_hyperparameters | record.hyperparameters if record else {}]
    ]
