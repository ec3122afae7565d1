"""Copying of a run's logged scalars into the workspace."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.run_identity import RunRecord
from rlvisitor.analysis.logs.content import LogContent
from rlvisitor.analysis.logs.merging import Segment
from rlvisitor.analysis.logs.sources import LogSource, group_log_files, read_source
from rlvisitor.analysis.logs.versions import classify_change
from rlvisitor.app.workflows.recording.log_search import find_named_logs, find_remembered_logs
from rlvisitor.app.workflows.recording.run_settings import save_logged_hyperparameters
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository, SourceMetadata
from rlvisitor.cache.store import Store

FilesByAgent = Mapping[str, Sequence[Path]]


def import_log_files(
    store: Store, run_id: str, files: Iterable[Path], frames_per_step: int = 1, env_count: int = 1
) -> bool:
    """Store the scalars of those of a run's log `files` that have changed, and return whether any had.

    No stored point is lost: a file that was overwritten is stored as a further version, and one that was
    truncated is ignored. A file that is partly or wholly unreadable gives a `RecordingNotice`.

    Args:
        frames_per_step: The action repeat, by which a monitor file's lengths are divided.
        env_count: The run's `n_envs`, for monitor files of only some of its environments.
    """
    repository, has_changed, has_new_hyperparameters = RunScalarRepository(store), False, False
    stored_signatures = repository.read_signatures(run_id)
    for source in group_log_files(files):
        version = next(index for index in count() if _format_key(source, index + 1) not in stored_signatures)
        key = _format_key(source, version)
        # Taken before the read, so that whatever is appended meanwhile is read next time.
        if (signature := source.compute_signature()) == stored_signatures.get(key):
            continue
        content = read_source(source, frames_per_step, env_count=env_count)
        for problem in content.problems:
            warnings.warn(problem, RecordingNotice, stacklevel=2)
        # A file that is being rewritten may be empty or invalid.
        if not (content.series or content.hyperparameters):
            continue
        stored = repository.read_source(run_id, key)
        change = classify_change(source.kind, stored, content.series) if stored else "extended"
        # SB3 rewrites progress.csv in place for a new column, and a read meanwhile sees parts of both files.
        if change == "extended" or (change == "overwritten" and source.compute_signature() == signature):
            version += change == "overwritten"
            metadata = _build_metadata(source, version, signature, content)
            repository.add_series(run_id, _format_key(source, version), content.series, metadata)
            has_changed = True
            has_new_hyperparameters |= bool(content.hyperparameters)
    if has_new_hyperparameters:
        save_logged_hyperparameters(store, run_id)
    return has_changed


def import_agent_logs(store: Store, files_by_agent: FilesByAgent) -> None:
    """Import log files into the run of each stored agent, by its id, with those that the run remembers."""
    if not files_by_agent:
        return
    records = store.run_records.load_records()
    for agent, files in _group_by_run(store, files_by_agent):
        remembered_paths = record.named_log_files if (record := records.get(agent.run_id)) else ()
        if all_files := [*files, *find_remembered_logs([*map(Path, remembered_paths)])]:
            from rlvisitor.analysis.envs.wrappers import compute_action_repeat

            n_envs = record.hyperparameters.get("n_envs") if record else None
            env_count = n_envs if isinstance(n_envs, int) else 1
            import_log_files(store, agent.run_id, all_files, compute_action_repeat(agent.spec.env), env_count)


def remember_named_logs(store: Store, files_by_agent: FilesByAgent) -> None:
    """Store the log files that the user named for each agent's run, for every later `import_agent_logs`."""
    if not any(files_by_agent.values()):
        return
    for agent, files in _group_by_run(store, files_by_agent):

        def add_paths(record: RunRecord, files: Sequence[Path] = files) -> RunRecord:
            paths = tuple(sorted({*record.named_log_files, *map(str, files)}))
            return record.model_copy(update={"named_log_files": paths})

        store.run_records.update_record(agent.spec.env.id, agent.run_key, add_paths)


def import_named_files(store: Store, agent_id: str, files: Sequence[Path]) -> None:
    """Import and remember the log `files` that the user named for the run of a stored agent."""
    if files:
        remember_named_logs(store, {agent_id: files})
        import_agent_logs(store, {agent_id: files})


def import_named_logs(store: Store, agent_ids: Sequence[str], directories: Sequence[Path]) -> None:
    """Import the logs in the `directories` that the user named for stored agents.

    Raises:
        VisitorError: If the agents are of several runs, or a directory holds no log of one run.
    """
    if not directories:
        return
    run_ids = {agent.run_id for agent in store.load_catalog().agents if agent.id in agent_ids}
    if len(run_ids) > 1:
        raise VisitorError(
            f"With stored agents, `logs` (--logs) applies to one run, got {len(run_ids)} runs."
        )
    import_named_files(store, agent_ids[0], find_named_logs(directories))


def _group_by_run(store: Store, files_by_agent: FilesByAgent) -> list[tuple[AgentEntry, list[Path]]]:
    """Return one agent of each run, and the files of all of the run's agents."""
    runs: dict[str, tuple[AgentEntry, set[Path]]] = {}
    for agent in store.load_catalog().agents:
        if agent.id in files_by_agent:
            runs.setdefault(agent.run_id, (agent, set()))[1].update(files_by_agent[agent.id])
    return [(agent, sorted(files)) for agent, files in runs.values()]


def _format_key(source: LogSource, version: int) -> str:
    return f"{version}:{source.key}" if version else source.key


def _build_metadata(source: LogSource, version: int, signature: str, content: LogContent) -> SourceMetadata:
    # The versions of one file continue each other, as the event files of a resumed run do.
    segment = content.segment or Segment(
        kind=source.key, directory_name="", start_time=version, end_time=version
    )
    return SourceMetadata(signature=signature, segment=segment, hyperparameters=content.hyperparameters)
