"""Storage of a workspace's agents and episodes."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache, partial
from operator import call
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentNotes, Catalog
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import (
    VisitorError,
    wrap_disk_full_errors,
    wrap_permission_errors,
)
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.agent_directory import (
    find_episode_path,
    read_agent_files,
    restore_agent,
    stat_agent_directories,
    write_agent,
    write_notes,
)
from rlvisitor.cache.agent_reader import AgentReader
from rlvisitor.cache.episodes.frame_cache import ReplayedFrames, render_png_frames
from rlvisitor.cache.episodes.index import EpisodeIndex
from rlvisitor.cache.episodes.publisher import EpisodePublisher, Publication
from rlvisitor.cache.episodes.reader import Episode, EpisodeFile
from rlvisitor.cache.episodes.tombstones import Tombstones
from rlvisitor.cache.episodes.writer import EpisodeWriter
from rlvisitor.cache.io.atomic import Staging, flush_files, remove_path
from rlvisitor.cache.io.checksums import encode_file, encode_record
from rlvisitor.cache.io.corruption import CorruptionLog, read_record
from rlvisitor.cache.io.ids import is_valid_id, make_episode_id, make_id, split_episode_id
from rlvisitor.cache.manifest import Manifest
from rlvisitor.cache.migration import migrate_legacy_files
from rlvisitor.cache.run_records import RunRecords
from rlvisitor.cache.success_definitions import SuccessDefinitions
from rlvisitor.cache.success_results import SuccessResultCache

OPEN_FILE_CACHE_SIZE = 32
# An agent's id hashes the JSON of these `AgentSpec` fields, with their stored keys.
AGENT_ID_FIELDS = {"kind", "run", "name", "fingerprint", "env", "observation", "action"}
# The results that are deleted with an agent, as glob patterns with a placeholder for its id.
AGENT_RESULT_PATTERNS = ("results/diagnoses/{}.json", "results/stress-tests/{}_*.json")


class Store:
    """A workspace directory. Opening it writes nothing; the directory is created by the first write.

    Args:
        root: The workspace directory.
        run: Called as `run(function, *arguments)` to render deferred frames, possibly in another process.
    """

    def __init__(self, root: Path | str, run: Callable[..., Any] = call) -> None:
        self._run_function = run
        self.root = Path(root).expanduser().resolve()
        self.staging = Staging(self.root / ".staging", self._prepare_change)
        self._manifest = Manifest(self.root, self.staging)
        self.corruption_log = CorruptionLog(self.root, self.staging)
        self._open_cached_file = lru_cache(OPEN_FILE_CACHE_SIZE)(
            lambda path, _mtime_ns: self._open_file(path)
        )
        self.episode_index = EpisodeIndex(self.root, self.staging)
        self.run_records = RunRecords(self.root, self.staging)
        self._agent_reader = AgentReader(self.root, self.episode_index, self.run_records)
        self.success_definitions = SuccessDefinitions(self.root, self.staging)
        self._success_results = SuccessResultCache(
            self.root, self.staging, self.episode_index, self.open_episode
        )
        self.unsaved_arrays: dict[Path, dict[str, Array]] = {}
        """The arrays that `DerivedDirectory` could not write, because the workspace is read-only."""
        self.changed_at = float("-inf")
        """The `time.monotonic` of this instance's last change outside `derived/`."""
        self._is_migrated = False
        self._tombstones = Tombstones(self.root, self.staging)
        self._publisher = EpisodePublisher(self.root, self.staging, self._tombstones, self._lock_agents)
        self._manifest.read_format()

    def __reduce__(self) -> tuple[Callable[[Path], Store], tuple[Path]]:
        """Pickle by path. A worker process reuses one instance, so its caches persist between tasks."""
        return _get_process_store, (self.root,)

    @property
    def exists(self) -> bool:
        return self._manifest.path.exists()

    def create(self) -> None:
        """Create the workspace or upgrade its format, and fail early if it is read-only."""
        self.upgrade_format()
        with wrap_permission_errors(self.root), wrap_disk_full_errors(self.root):
            tempfile.TemporaryFile(dir=self.root).close()
        migrate_legacy_files(self.root, remove_sources=True)
        self.staging.remove_stale_files()

    def upgrade_format(self) -> None:
        """Write the current format version. `staging` calls this before any change outside `derived/`."""
        self._manifest.upgrade_format()

    def load_catalog(self) -> Catalog:
        """Return the current agents and episodes. Unchanged files are not read again."""
        if not self._is_migrated:
            migrate_legacy_files(self.root, remove_sources=False)
            self._is_migrated = True
        corrupt_files = self.corruption_log.list_corrupt_files()
        load_errors = [*corrupt_files.values()]
        agents = self._agent_reader.read_agents(corrupt_files, load_errors)
        if queries := self.success_definitions.load_queries(load_errors):
            agents = [self._success_results.apply_definition(agent, queries, load_errors) for agent in agents]
        return Catalog.from_agents(agents, dict.fromkeys(load_errors))

    def verify_episodes(self) -> None:
        """Verify the checksums of every episode file, so that the catalog excludes all corrupt ones."""
        for path in self.root.glob("agents/*/episodes/*.zip"):
            with suppress(VisitorError, FileNotFoundError):
                self._open_file(path).verify_checksums()

    def read_records[Record: BaseModel](self, directory_name: str, model: type[Record]) -> list[Record]:
        """Read the valid JSON records in a top-level directory. The catalog reports the corrupt ones."""
        records = []
        for path in self.root.glob(f"{directory_name}/*.json"):
            with suppress(VisitorError, FileNotFoundError), self.corruption_log.make_monitor(path)():
                records.append(read_record(path, model))
        return records

    def write_record(self, path: Path, record: BaseModel) -> None:
        """Atomically write a durable JSON record, which `read_record` reads."""
        self.staging.write_bytes(path, encode_record(record))

    def get_revision(self) -> str:
        """Return a hash that changes with any agent, note, episode, run record or success definition."""
        state = (
            stat_agent_directories(self.root),
            sorted(self.corruption_log.list_corrupt_files()),
            self.success_definitions.list_signatures(),
            self.run_records.list_signatures(),
        )
        return make_id("", repr(state).encode())

    def add_agent(self, spec: AgentSpec, files: Mapping[str, bytes]) -> str:
        """Store an agent and return its id. Adding it again only restores corrupt or missing `files`."""
        return self.add_agents([(spec, files, ())])[0]

    def add_agents(
        self, new_agents: Iterable[tuple[AgentSpec, Mapping[str, bytes], Iterable[EpisodeBatch]]]
    ) -> list[str]:
        """Store agents from (spec, files, episode batches) tuples, and return their ids.

        No agent is published until all have been written.
        """
        agent_ids: list[str] = []
        temp_paths: dict[str, Path] = {}
        with ExitStack() as stack:
            for spec, files, batches in new_agents:
                # The key of a held environment differs between processes.
                spec_json = spec.model_dump_json(include=AGENT_ID_FIELDS, exclude={"env": {"object_key"}})
                agent_id = make_id(spec.title, spec_json.encode())
                directory = self.root / "agents" / agent_id
                if agent_id not in agent_ids and self.claim_agent(agent_id):
                    restore_agent(directory, spec, files, self.staging)
                elif agent_id not in agent_ids:
                    temp_paths[agent_id] = stack.enter_context(self.staging.reserve_path(directory))
                    write_agent(temp_paths[agent_id], agent_id, spec, files, batches)
                    flush_files(temp_paths[agent_id])
                agent_ids.append(agent_id)
            self.create()
            for agent_id, temp_path in temp_paths.items():
                self._publish_agent(agent_id, temp_path)
        return agent_ids

    def claim_agent(self, agent_id: str) -> bool:
        """Protect an existing agent from another process's `roll_back_agent`. Return whether it exists."""
        if not (directory := self.root / "agents" / agent_id).exists():
            return False
        if self._has_episodes(agent_id):
            return True
        with self._lock_agents():
            if exists := directory.exists():
                self.staging.write_text(self._get_claim_path(agent_id), "")
        return exists

    def roll_back_agent(self, agent_id: str) -> None:
        """Delete an agent that this process added, unless it has episodes or was claimed since."""
        with self._lock_agents():
            is_in_use = self._has_episodes(agent_id) or self._get_claim_path(agent_id).exists()
            if self.has_agent(agent_id) and not is_in_use:
                self._remove_emptied_run(agent_id)
                self._remove(self._get_agent_directory(agent_id))

    def has_agent(self, agent_id: str) -> bool:
        return is_valid_id(agent_id) and (self.root / "agents" / agent_id).is_dir()

    def add_agent_copy(self, agent_id: str, spec: AgentSpec, files: Mapping[str, bytes]) -> None:
        """Store an agent of another workspace under its id there, without episodes."""
        self.create()
        with self.staging.write_atomically(self.root / "agents" / agent_id) as temp_path:
            write_agent(temp_path, agent_id, spec, files, ())

    def read_agent_spec(self, agent_id: str) -> AgentSpec:
        return self._agent_reader.load_stored_agent(self._get_agent_directory(agent_id).name).spec

    def read_agent_files(self, agent_id: str) -> dict[str, bytes]:
        return read_agent_files(self._get_agent_directory(agent_id), self.corruption_log)

    def write_agent_file(self, agent_id: str, name: str, data: bytes) -> None:
        """Add or replace a file that the agent's fingerprint does not cover."""
        self.staging.write_bytes(
            self._get_agent_directory(agent_id) / "files" / name, encode_file(name, data)
        )

    def set_notes(self, agent_id: str, notes: AgentNotes) -> None:
        write_notes(self._get_agent_directory(agent_id), notes, self.staging)

    def delete_agent(self, agent_id: str) -> None:
        """Delete an agent. Its directory is removed last, so an interrupted deletion can be retried."""
        directory = self._get_agent_directory(agent_id)
        with self._lock_agents():
            for path in self.root.glob(f"derived/*/{agent_id}*"):
                remove_path(path)
            for pattern in AGENT_RESULT_PATTERNS:
                for path in self.root.glob(pattern.format(agent_id)):
                    self.staging.remove(path)
            self._remove_emptied_run(agent_id)
            self._tombstones.add(agent_id, directory.glob("episodes/*.zip"))
            self._remove(self._get_agent_directory(agent_id))

    def create_episode_writer(
        self, agent_id: str, in_background: bool = False, duplicates_pattern: str | None = None
    ) -> EpisodeWriter:
        """Return a writer whose `finish` publishes the episode by the rules of `EpisodePublisher.publish`.

        Args:
            agent_id: The id of the episode's agent.
            in_background: Compress in a thread, which suits a caller that leaves a core idle.
            duplicates_pattern: A glob of the agent's files that may hold the same trajectory.
        """

        def publish_recording(temp_path: Path, info: EpisodeInfo) -> EpisodeInfo:
            label = split_episode_id(info.id)[1]
            path, outcome = self.publish_episode(temp_path, info.id, duplicates_pattern)
            is_stored_unchanged = (path.stem, outcome) == (label, "created")
            return (
                info if is_stored_unchanged else self.open_episode(make_episode_id(agent_id, path.stem)).info
            )

        directory, parts = (
            self._get_agent_directory(agent_id) / "episodes",
            self.read_agent_spec(agent_id).observation,
        )
        return EpisodeWriter(
            self.staging.make_temp_path(), directory, agent_id, parts, in_background, publish_recording
        )

    def publish_episode(
        self, temp_path: Path, episode_id: str, duplicates_pattern: str | None = None
    ) -> Publication:
        """Store the file `temp_path` as `episode_id`. See `EpisodePublisher.publish`."""
        agent_id, label = split_episode_id(episode_id)
        if not (is_valid_id(agent_id) and is_valid_id(label)):
            raise VisitorError(f"{episode_id!r} is not a valid episode id.")
        # Windows cannot replace a file that is open.
        self._open_cached_file.cache_clear()
        return self._publisher.publish(temp_path, agent_id, label, duplicates_pattern)

    def add_episode_file(self, episode_id: str, data: bytes) -> EpisodeInfo:
        """Publish `data`, the file of an episode that was recorded elsewhere."""
        agent_id = split_episode_id(episode_id)[0]
        with self.staging.reserve_path(self.root / "agents" / agent_id) as temp_path:
            temp_path.write_bytes(data)
            with closing(EpisodeFile(temp_path)) as file:
                file.verify_checksums()
                if [*file.index_by_id] != [episode_id]:
                    raise VisitorError(f"The file for {episode_id!r} holds the episode {file.infos[0].id!r}.")
            path = self.publish_episode(temp_path, episode_id).path
        return self.open_episode(make_episode_id(agent_id, path.stem)).info

    def pop_episode_file(self, episode_id: str) -> bytes:
        """Remove an episode without a tombstone, and return its file's content."""
        data = (path := find_episode_path(self.root, episode_id)).read_bytes()
        self._remove(path)
        return data

    def open_episode(self, episode_id: str) -> Episode:
        """Open an episode for lazy reading. Raises `VisitorError` if it is missing or corrupt."""
        path = find_episode_path(self.root, episode_id)
        try:
            file = self._open_cached_file(path, path.stat().st_mtime_ns)
        except FileNotFoundError as error:
            raise VisitorError(f"The episode {episode_id!r} has just been deleted.") from error
        if (index := file.index_by_id.get(episode_id)) is None:
            raise VisitorError(f"The workspace has no episode {episode_id!r}.")
        info = file.infos[index]
        if not info.has_deferred_frames:
            return Episode(file, index)
        render = partial(self._run_function, render_png_frames, self, episode_id, info.length)
        return Episode(
            file, index, ReplayedFrames(self._get_frame_directory(episode_id), info.length + 1, render)
        )

    def delete_episode(self, episode_id: str) -> None:
        """Delete an episode. One in a bundle is only marked as deleted."""
        agent_id, label = split_episode_id(episode_id)
        path = find_episode_path(self.root, episode_id)
        with self._lock_agents():
            remove_path(self._get_frame_directory(episode_id))
            if find_episode_path(self.root, episode_id).stem == label:
                self._tombstones.add(agent_id, [path])
                self._remove(path)
            else:
                # Raises unless the bundle holds it.
                self.open_episode(episode_id)
                self.staging.write_text(path.with_name(f"{label}.deleted"), "")

    def adopt_tombstones(self, agent_id: str, digests: Mapping[str, str]) -> set[str]:
        """Add another workspace's tombstones under the lock. See `Tombstones.adopt_digests`."""
        with self._lock_agents():
            return self._tombstones.adopt_digests(agent_id, digests)

    @contextmanager
    def _lock_agents(self) -> Iterator[None]:
        """Exclude other threads and processes that add or remove agents or episodes. It is not reentrant."""
        self.upgrade_format()
        self.changed_at = time.monotonic()
        with (
            wrap_permission_errors(self.root),
            FileLock(self.root / ".agents.lock", poll_interval=0.002),
        ):
            yield

    def _publish_agent(self, agent_id: str, temp_path: Path) -> None:
        directory = self.root / "agents" / agent_id
        with self._lock_agents():
            if directory.exists():
                # Another process added the same agent meanwhile.
                self.staging.write_text(self._get_claim_path(agent_id), "")
            else:
                directory.parent.mkdir(exist_ok=True)
                temp_path.replace(directory)

    def _remove_emptied_run(self, agent_id: str) -> None:
        """Remove the record and logs of the run whose only agent is `agent_id`."""
        if run_id := self._agent_reader.find_exclusive_run(agent_id):
            self.run_records.remove_run(run_id)

    def _has_episodes(self, agent_id: str) -> bool:
        return any(self.root.joinpath("agents", agent_id, "episodes").glob("*.zip"))

    def _get_claim_path(self, agent_id: str) -> Path:
        return self.root / "derived" / "claims" / agent_id

    def _prepare_change(self, target: Path) -> None:
        directory, *names = target.relative_to(self.root).parts
        if directory == "agents" and len(names) > 1:
            # Raises for a deleted agent, whose directory the write would otherwise create again.
            self._get_agent_directory(names[0])
        if directory != "derived" and target != self._manifest.path:
            self.changed_at = time.monotonic()
            self.upgrade_format()

    def _open_file(self, path: Path) -> EpisodeFile:
        return EpisodeFile(path, self.corruption_log.make_monitor(path))

    def _get_frame_directory(self, episode_id: str) -> Path:
        return self.root.joinpath("derived", "frames", *split_episode_id(episode_id))

    def _remove(self, path: Path) -> None:
        # Windows cannot move a file that is open.
        self._open_cached_file.cache_clear()
        self.staging.remove(path)

    def _get_agent_directory(self, agent_id: str) -> Path:
        if not self.has_agent(agent_id):
            raise VisitorError(f"The workspace has no agent {agent_id!r}. `rlvisitor agents` lists them.")
        return self.root / "agents" / agent_id


@lru_cache(maxsize=1)
def _get_process_store(root: Path) -> Store:
    return Store(root)
