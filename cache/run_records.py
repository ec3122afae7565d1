"""Storage of each run's `run.json`, and assignment of a workspace's agents to runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError, wrap_permission_errors
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.run_identity import RunIdentity, RunRecord, identify_runs
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.checksums import encode_record
from rlvisitor.cache.io.corruption import get_file_signature, read_record, rename_corrupt_file
from rlvisitor.cache.io.ids import make_run_id

RECORD_FILE = "run.json"


def read_run_record(path: Path) -> RunRecord:
    """Read a record, or raise `CorruptFileError` unless it matches the name of its directory."""
    record = read_record(path, RunRecord)
    if path.parent.name != make_run_id(record.env, record.key):
        raise CorruptFileError(f"{path} is corrupt: {record.key!r} does not match its directory's name.")
    return record


class RunRecords:
    """The `runs/` directory of the workspace `root`. A run may lack a record."""

    def __init__(self, root: Path, staging: Staging) -> None:
        self._root, self._staging = root, staging
        self.directory = root / "runs"
        self._cached_records: dict[str, tuple[object, RunRecord]] = {}

    def load_records(self, load_errors: list[str] | None = None) -> dict[str, RunRecord]:
        """Return the records by run id. Each unreadable one appends to `load_errors`."""
        records = {}
        for run_id, signature in self.list_signatures():
            try:
                cached = self._cached_records.get(run_id)
                if cached is None or cached[0] != signature:
                    record = read_run_record(self.directory / run_id / RECORD_FILE)
                    cached = self._cached_records[run_id] = (signature, record)
                records[run_id] = cached[1]
            except FileNotFoundError:
                continue
            except VisitorError as error:
                if load_errors is not None:
                    load_errors.append(
                        f"{error} The run is shown without its hyperparameters and your name and group "
                        "for it. Record it again to restore the hyperparameters."
                    )
        return records

    def list_signatures(self) -> list[tuple[str, object]]:
        """Return each run id that has a record, with a value that changes whenever the record does."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return [
                (run_id, signature)
                for run_id in sorted(os.listdir(self.directory))
                if (signature := get_file_signature(self.directory.joinpath(run_id, RECORD_FILE)))
            ]
        return []

    def update_record(self, env_id: str, key: str, update: Callable[[RunRecord], RunRecord]) -> bool:
        """Replace a run's record with `update` of it, under a lock. Return whether that changed it.

        A corrupt record is renamed, not overwritten.
        """
        path = self.directory / make_run_id(env_id, key) / RECORD_FILE
        record = RunRecord(env=env_id, key=key)
        with wrap_permission_errors(self._root), FileLock(self._root / ".runs.lock", poll_interval=0.002):
            with suppress(FileNotFoundError):
                try:
                    record = read_run_record(path)
                except CorruptFileError:
                    rename_corrupt_file(path)
            if is_changed := (updated_record := update(record)) != record:
                self._staging.write_bytes(path, encode_record(updated_record))
        return is_changed

    def set_fields(self, env_id: str, key: str, **fields: object) -> bool:
        """Set `fields` of a run's record. Return whether that changed it."""
        return self.update_record(env_id, key, lambda record: record.model_copy(update=fields))

    def remove_run(self, run_id: str) -> None:
        """Remove a run's record and logs, if it has any."""
        if (directory := self.directory / run_id).exists():
            with suppress(FileNotFoundError):
                self._staging.remove(directory)


def get_adopted_keys(records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Return the run key of each adopted agent, by its id."""
    return {agent_id: record.key for record in records.values() for agent_id in record.adopted_agents}


def assign_runs(agents: Sequence[AgentEntry], records: Mapping[str, RunRecord]) -> list[AgentEntry]:
    """Return `agents`, each with its `RunIdentity`, and with the run's shown name in its spec."""
    adopted_keys = get_adopted_keys(records)
    runs_by_env: dict[str, dict[str, list[AgentEntry]]] = defaultdict(lambda: defaultdict(list))
    for agent in sorted(agents, key=lambda agent: (agent.added_at, agent.id)):
        runs_by_env[agent.spec.env.id][adopted_keys.get(agent.id, agent.spec.run)].append(agent)
    assigned_agents: list[AgentEntry] = []
    for env_id, agents_by_key in runs_by_env.items():
        runs = [
            (run_id, records.get(run_id) or RunRecord(env=env_id, key=key), run_agents[-1].spec)
            for key, run_agents in agents_by_key.items()
            for run_id in [make_run_id(env_id, key)]
        ]
        for identity in identify_runs(runs):
            assigned_agents += _apply_identity(agents_by_key[identity.key], identity)
    return assigned_agents


def _apply_identity(agents: Sequence[AgentEntry], identity: RunIdentity) -> list[AgentEntry]:
    used_names: set[str] = set()
    entries = []
    for agent in agents:
        spec = agent.spec
        # An agent that is a whole run has the run's name.
        name = identity.name if spec.name == spec.run else spec.name
        if name in used_names and spec.run != identity.key:
            name = make_unique_name(name, used_names)
        used_names.add(name)
        if (spec.run, spec.name) != (identity.name, name):
            spec = spec.model_copy(update={"run": identity.name, "name": name})
        entries.append(replace(agent, spec=spec, run_identity=identity, original_spec=agent.spec))
    return entries
