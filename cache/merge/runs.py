"""Merging of runs: their records and their logged scalars."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.run_identity import RunRecord, identify_lone_run, is_copy_of_run
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.agent_directory import read_stored_agent
from rlvisitor.cache.io.ids import make_run_id
from rlvisitor.cache.merge.context import MergeContext
from rlvisitor.cache.repositories.run_scalars import count_verified_points
from rlvisitor.cache.run_records import RECORD_FILE, get_adopted_keys, read_run_record

USER_FIELDS = {"name": "name", "group": "group", "group_alias": "group name"}


class _Run(NamedTuple):
    record: RunRecord
    specs: dict[str, AgentSpec]
    """Its agents' stored specs, by id."""

    @property
    def path(self) -> str:
        return self.record.source or next((spec.source for spec in self.specs.values()), "")


def merge_runs(context: MergeContext, agent_directories: Sequence[Path]) -> None:
    """Merge the runs of the source's agents. Two different runs of one name stay apart."""
    source_records: dict[str, RunRecord] = {}

    def read_record(directory: Path) -> None:
        if (path := context.validate_source_path(directory / RECORD_FILE)).exists():
            source_records[directory.name] = read_run_record(path)

    context.merge_each(context.list_paths(context.source.run_records.directory, "*"), read_record)
    source_specs = {}
    for directory in agent_directories:
        # Merging the agent reports an invalid spec.
        with suppress(VisitorError, OSError):
            path = context.validate_source_path(context.validate_source_path(directory) / "agent.json")
            source_specs[directory.name] = read_stored_agent(path).spec
    target_specs = {agent.id: agent.stored_spec for agent in context.target_agents.values()}
    target_runs = _collect_runs(target_specs, context.target.run_records.load_records())
    source_runs = _collect_runs(source_specs, source_records)
    for run_id, run in source_runs.items():
        if run.specs:
            used_keys = {other.record.key for other in (*target_runs.values(), *source_runs.values())}
            key = _choose_key(run, [*target_runs.values()], used_keys)
            with context.skip_on_error(context.source.run_records.directory / run_id):
                _merge_run(context, run, key)
            target_runs.setdefault(
                make_run_id(run.record.env, key), _Run(RunRecord(env=run.record.env, key=key), {})
            )


def _collect_runs(specs: dict[str, AgentSpec], records: dict[str, RunRecord]) -> dict[str, _Run]:
    adopted_keys = get_adopted_keys(records)
    specs_by_run: dict[tuple[str, str], dict[str, AgentSpec]] = defaultdict(dict)
    for agent_id, spec in specs.items():
        specs_by_run[spec.env.id, adopted_keys.get(agent_id, spec.run)][agent_id] = spec
    runs = {run_id: _Run(record, {}) for run_id, record in records.items()}
    for (env_id, key), run_specs in specs_by_run.items():
        run_id = make_run_id(env_id, key)
        runs[run_id] = _Run(records.get(run_id) or RunRecord(env=env_id, key=key), run_specs)
    return runs


def _choose_key(run: _Run, target_runs: Sequence[_Run], used_keys: set[str]) -> str:
    """Return the key that the source's `run` has in the target."""
    candidates = [other for other in target_runs if other.record.env == run.record.env]
    for other in candidates:
        is_adopted = not run.specs.keys().isdisjoint(other.record.adopted_agents)
        if is_adopted and not _are_different_runs(run, other):
            return other.record.key
    namesake = next((other for other in candidates if other.record.key == run.record.key), None)
    if namesake and _are_different_runs(run, namesake):
        return make_unique_name(run.record.key, used_keys)
    return run.record.key


def _are_different_runs(run: _Run, other: _Run) -> bool:
    """Return whether two runs are from different locations, and differ in weights or settings."""
    if (run.path and run.path == other.path) or run.specs.keys() <= other.specs.keys():
        return False
    specs, other_specs = [*run.specs.values()], [*other.specs.values()]
    common_steps = {spec.training_step for spec in specs} & {spec.training_step for spec in other_specs}
    if common_steps - {0}:
        return not is_copy_of_run(specs, other_specs)
    settings = [(item.record.hyperparameters, item.record.seed) for item in (run, other)]
    return all(hyperparameters for hyperparameters, _ in settings) and settings[0] != settings[1]


def _merge_run(context: MergeContext, run: _Run, key: str) -> None:
    source_id, target_id = (make_run_id(run.record.env, name) for name in (run.record.key, key))
    record = run.record
    if key != record.key:
        identity = identify_lone_run(source_id, record, next(iter(run.specs.values())))
        record = record.model_copy(
            update={"source": identity.path, "is_named_by_path": identity.is_named_by_path}
        )
    adopted_ids = [
        agent_id
        for agent_id, spec in run.specs.items()
        if spec.run != key and agent_id not in context.target_agents
    ]
    update = partial(_merge_record, context, record, adopted_ids)
    is_changed = context.target.run_records.update_record(record.env, key, update)
    # A new run is counted by its agents.
    context.result.added["run"] += is_changed and run.specs.keys() <= context.target_agents.keys()
    with context.skip_on_error(directory := context.source.run_records.directory / source_id):
        paths = context.list_paths(context.validate_source_path(directory) / "scalars", "*.bin")
        context.merge_each(paths, partial(_merge_scalars, context, target_id))


def _merge_record(
    context: MergeContext, source: RunRecord, adopted_ids: Sequence[str], target: RunRecord
) -> RunRecord:
    """Return `target` with the fields that only `source` has."""
    for field, label in USER_FIELDS.items():
        source_value, target_value = getattr(source, field), getattr(target, field)
        if source_value and target_value and source_value != target_value:
            context.result.differences.append(
                f"Both workspaces set the {label} of the run {target.key!r}. "
                f"This workspace's {target_value!r} is kept, instead of {source_value!r}."
            )
    fields = source.model_dump(exclude_defaults=True) | target.model_dump(exclude_defaults=True)
    return RunRecord(**fields | {"adopted_agents": (*dict.fromkeys([*target.adopted_agents, *adopted_ids]),)})


def _merge_scalars(context: MergeContext, run_id: str, path: Path) -> None:
    """Copy one log's scalars, unless the target has as many. A log only grows."""
    target_path = context.target.run_records.directory / run_id / "scalars" / path.name
    point_count = count_verified_points(path)
    with suppress(FileNotFoundError, CorruptFileError):
        if count_verified_points(target_path) >= point_count:
            return
    with context.target.staging.write_atomically(target_path) as temp_path:
        shutil.copyfile(path, temp_path)
    context.result.added["log"] += 1
