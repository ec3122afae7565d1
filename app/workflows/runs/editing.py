"""Renaming and regrouping of runs. No id changes, and each change can be reset."""

from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.run_identity import MAX_NAME_LENGTH
from rlvisitor.analysis.core.runs import RunEntry
from rlvisitor.app.workflows.runs.groups import get_group, get_run, list_run_groups, list_runs
from rlvisitor.cache.store import Store


def rename_run(store: Store, environment: Environment, run: str, name: str | None) -> None:
    """Show a run under another name.

    Args:
        run: The run's name or id.
        name: Its new name, or None for its default name.

    Raises:
        VisitorError: If there is no such run, or `name` is invalid or in use.
    """
    entry = get_run(list_runs(store, environment), run)
    agent = entry.agents[0]
    if name is not None:
        name = _parse_name(name)
        if any(
            (other.spec.env.id, other.spec.run) == (agent.spec.env.id, name) and other.run_id != entry.id
            for other in store.load_catalog().agents
        ):
            raise VisitorError(f"{environment.title} already has a run {name!r}. Choose another name.")
    is_default = agent.run_identity and agent.run_identity.default_name == name
    _set_fields(store, entry, name=None if is_default else name)


def rename_group(store: Store, environment: Environment, group: str, name: str) -> None:
    """Rename the group `group`. Seeds that are recorded later join it under `name`.

    Raises:
        VisitorError: If there is no such group, or `name` is invalid or in use.
    """
    groups, name = list_run_groups(store, environment), _parse_name(name)
    runs = get_group(groups, group).runs
    if name != group and any(other.name == name for other in groups):
        raise VisitorError(
            f"{environment.title} already has a group {name!r}. Choose another name, or move the runs to it."
        )
    records = store.run_records.load_records()
    for run in list_runs(store, environment):
        record, is_member = records.get(run.id), any(member.id == run.id for member in runs)
        is_moved = bool(record and record.group)
        fields = {"group": name} if is_member and is_moved else {}
        # A run that was moved out may still hold the alias of its automatic group.
        if (is_member and not is_moved) or (record and record.group_alias == group):
            fields["group_alias"] = name
        if fields:
            _set_fields(store, run, **fields)


def move_runs(store: Store, environment: Environment, runs: Sequence[str], group: str | None) -> None:
    """Move runs to a group, which is created if it does not exist.

    Args:
        runs: The runs' names or ids.
        group: The group's name, or None for each run's automatic group.

    Raises:
        VisitorError: If `runs` is empty or has an unknown run, or `group` is invalid. No run moves then.
    """
    if not runs:
        raise VisitorError("`runs` must name at least one run to move.")
    all_runs = list_runs(store, environment)
    entries, group = [get_run(all_runs, run) for run in runs], None if group is None else _parse_name(group)
    # An automatic name can change when runs are added, which would separate the moved runs from the group.
    if group and any(other.name == group for other in list_run_groups(store, environment)):
        rename_group(store, environment, group, group)
    for entry in entries:
        _set_fields(store, entry, group=group)


def reset_groups(store: Store, environment: Environment) -> None:
    """Restore the automatic groups of `environment`, and their names. Runs keep their names."""
    for run in list_runs(store, environment):
        _set_fields(store, run, group=None, group_alias=None)


def reset_run_names(store: Store, environment: Environment) -> None:
    """Restore the default name of every run of `environment`."""
    for run in list_runs(store, environment):
        _set_fields(store, run, name=None)


def _set_fields(store: Store, run: RunEntry, **fields: str | None) -> None:
    store.run_records.set_fields(run.agents[0].spec.env.id, run.agents[0].run_key, **fields)


def _parse_name(name: str) -> str:
    stripped_name = " ".join(name.split()) if isinstance(name, str) else ""
    if not (0 < len(stripped_name) <= MAX_NAME_LENGTH and stripped_name.isprintable()):
        raise VisitorError(
            f"`name` must have 1 to {MAX_NAME_LENGTH} printable characters, got {f'{name!r}'[:60]}."
        )
    return stripped_name
