"""Cached rollouts that branch from a recorded episode. They do not count towards any agent's return."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel

from rlvisitor.analysis.core.errors import VisitorError, wrap_permission_errors
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.episodes.reader import Episode, EpisodeFile
from rlvisitor.cache.episodes.writer import EpisodeWriter
from rlvisitor.cache.io.ids import format_hashed_text, is_valid_id, make_id
from rlvisitor.cache.store import Store

RESULT_FILE = "result.json"


class BranchCache:
    """The branch episodes and the result of one request, stored under `key`."""

    def __init__(self, store: Store, key: str) -> None:
        if not is_valid_id(key):
            raise VisitorError(f"Invalid branch rollout key {key!r}.")
        self.key, self._store, self._derived = key, store, DerivedDirectory(store, "branches", key)

    @classmethod
    def from_request(cls, store: Store, agent_id: str, *request_parts: object) -> BranchCache:
        """Return the cache for a request. Its key hashes `request_parts`, whose `repr` must be stable."""
        return cls(store, f"{agent_id}-{make_id('', format_hashed_text(*request_parts).encode())}")

    def read_result[Record: BaseModel](self, model: type[Record]) -> Record | None:
        return self._derived.read_record(RESULT_FILE, model)

    def write_result(self, result: BaseModel) -> None:
        self._derived.write_record(RESULT_FILE, result)

    @contextmanager
    def open_writer(self, agent_id: str) -> Iterator[EpisodeWriter]:
        with wrap_permission_errors(self._derived.directory):
            self._derived.directory.mkdir(parents=True, exist_ok=True)
        parts = self._store.read_agent_spec(agent_id).observation
        writer = EpisodeWriter(self._store.staging.make_temp_path(), self._derived.directory, agent_id, parts)
        try:
            yield writer
        except FileNotFoundError as error:
            if self._derived.directory.exists():
                raise
            raise VisitorError(
                "The cached results in derived/ were deleted during the rollout. Run it again."
            ) from error
        finally:
            writer.discard()

    def delete_episode(self, label: str) -> None:
        self._derived.get_path(f"{label}.zip").unlink(missing_ok=True)

    def open_episode(self, label: str) -> Episode:
        if not (is_valid_id(label) and (path := self._derived.get_path(f"{label}.zip")).is_file()):
            raise VisitorError(f"The branch rollout {label!r} is no longer in the workspace.")
        return Episode(EpisodeFile(path), 0)
