"""Reading of all agents with their episode headers. Unchanged agents are not read or judged again."""

import gc
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from operator import is_
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes, assign_judges
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.run_identity import RunRecord
from rlvisitor.cache.agent_directory import StoredAgent, read_notes, read_stored_agent
from rlvisitor.cache.episodes.index import EpisodeIndex
from rlvisitor.cache.io.ids import make_run_id
from rlvisitor.cache.run_records import RunRecords, assign_runs, get_adopted_keys

_EMPTY_NOTES = AgentNotes.model_construct()


class AgentReader:
    """A cached reader of the workspace `root`'s agents. It joins paths as strings, which is far faster."""

    def __init__(self, root: Path, episode_index: EpisodeIndex, run_records: RunRecords) -> None:
        self._run_records = run_records
        self._directory, self._episode_index = str(root / "agents"), episode_index
        self._stored_agents: dict[str, tuple[int, StoredAgent]] = {}
        self._entries: dict[str, AgentEntry] = {}
        self._last_result: tuple[list[AgentEntry], dict[str, RunRecord], list[AgentEntry]] = ([], {}, [])
        """The entries and run records of the last call, and those entries with their judges and runs."""

    def read_agents(self, corrupt_paths: Container[Path], load_errors: list[str]) -> list[AgentEntry]:
        """Return the agents in any order. Each file that cannot be read appends to `load_errors`."""
        entries = []
        with _pause_garbage_collection():
            for agent_id in self._list_agent_ids():
                try:
                    entries.append(self._read_entry(agent_id, corrupt_paths, load_errors))
                except VisitorError as error:
                    load_errors.append(str(error))
                except FileNotFoundError:
                    if (directory := Path(self._directory, agent_id)).exists():
                        load_errors.append(f"The agent directory {directory} has no agent.json.")
            records = self._run_records.load_records(load_errors)
            last_entries, last_records, agents = self._last_result
            is_same = len(entries) == len(last_entries) and all(map(is_, entries, last_entries, strict=True))
            if not is_same or records != last_records:
                agents = assign_judges(assign_runs(entries, records))
                self._last_result = (entries, records, agents)
        return agents

    def load_stored_agent(self, agent_id: str) -> StoredAgent:
        path = f"{self._directory}/{agent_id}/agent.json"
        mtime_ns, cached = os.stat(path).st_mtime_ns, self._stored_agents.get(agent_id)
        if cached is None or cached[0] != mtime_ns:
            cached = self._stored_agents[agent_id] = (mtime_ns, read_stored_agent(Path(path)))
        return cached[1]

    def find_exclusive_run(self, agent_id: str) -> str | None:
        """Return the id of an agent's run, or None if the run has another agent or a spec is unreadable."""
        adopted_keys = get_adopted_keys(self._run_records.load_records())

        def get_run(agent_id: str) -> tuple[str, str]:
            spec = self.load_stored_agent(agent_id).spec
            return spec.env.id, adopted_keys.get(agent_id, spec.run)

        with suppress(VisitorError, FileNotFoundError):
            run = get_run(agent_id)
            # An id starts with its run's name, so this order finds another agent of the run at once.
            other_ids = sorted(
                {*self._list_agent_ids()} - {agent_id}, key=lambda other: other[:16] != agent_id[:16]
            )
            return None if run in map(get_run, other_ids) else make_run_id(*run)
        return None

    def _list_agent_ids(self) -> list[str]:
        with suppress(OSError), os.scandir(self._directory) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
        return []

    def _read_entry(
        self, agent_id: str, corrupt_paths: Container[Path], load_errors: list[str]
    ) -> AgentEntry:
        """Return the agent's entry, which is the same object until its spec, notes or episodes change."""
        stored_agent, notes = self.load_stored_agent(agent_id), _EMPTY_NOTES
        if os.path.exists(f"{self._directory}/{agent_id}/notes.json"):
            try:
                notes = read_notes(Path(self._directory, agent_id))
            except VisitorError as error:
                load_errors.append(str(error))
        episodes = self._episode_index.list_episodes(agent_id, corrupt_paths, load_errors)
        entry = self._entries.get(agent_id)
        if not (
            entry
            and entry.spec is stored_agent.spec
            and entry.episodes is episodes
            and (entry.notes is notes or entry.notes == notes)
        ):
            entry = AgentEntry(agent_id, stored_agent.spec, stored_agent.added_at, notes, episodes)
            self._entries[agent_id] = entry
        return entry


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Headers have no reference cycles, and collections would double the time to parse thousands of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
