"""An index of the episodes in each agent's files, since opening thousands of files takes seconds."""

import io
import os
import zipfile
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import RootModel

from rlvisitor.analysis.core.episode import EpisodeInfo, summarise_endings
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.io.atomic import Staging, remove_path, write_cache_file
from rlvisitor.cache.io.corruption import open_zip, wrap_decode_errors
from rlvisitor.cache.io.ids import split_episode_id

INDEX_MEMBER = "listing.json"
# The indexes of earlier releases, which lack `EpisodeInfo.ending`.
OBSOLETE_DIRECTORY = "listings"
MIN_CHANGED_COUNT = 8
MIN_CHANGED_FRACTION = 0.1
# Reading an index takes about as long as opening one episode file.
MIN_INDEXED_FILE_COUNT = 3


class IndexEntry(NamedTuple):
    """The episodes in one file, and the file's modification time when they were read."""

    mtime_ns: int
    infos: tuple[EpisodeInfo, ...]


class _IndexFile(RootModel[dict[str, IndexEntry]]):
    """The stored index of one agent: its entries by file name."""

    model_config = {"defer_build": True, "ser_json_inf_nan": "constants"}


def should_rewrite_cache(changed_count: int, total_count: int, min_count: int = MIN_CHANGED_COUNT) -> bool:
    """Return whether enough episodes have changed to rewrite an agent's cache file.

    Rewriting only after a fixed fraction has changed keeps the total work linear in the episode count.
    """
    return changed_count >= max(min_count, MIN_CHANGED_FRACTION * total_count)


def _add_endings(file: EpisodeFile) -> tuple[EpisodeInfo, ...]:
    """Return the headers of a file of format 1 or 2, each with the `ending` computed from its steps."""
    endings = summarise_endings(file.scalars, np.diff(file.start_rows))
    return tuple(
        info.model_copy(update={"ending": ending}) for info, ending in zip(file.infos, endings, strict=True)
    )


def _sort_episodes(entries: Mapping[str, IndexEntry], deleted_labels: set[str]) -> tuple[EpisodeInfo, ...]:
    infos = [info for entry in entries.values() for info in entry.infos]
    if deleted_labels:
        infos = [info for info in infos if split_episode_id(info.id)[1] not in deleted_labels]
    return tuple(sorted(infos, key=_get_sort_key))


def _get_sort_key(info: EpisodeInfo) -> tuple[int, int, str]:
    """Order by seed, except that imported episodes with names, such as demo_7, keep their file's order."""
    is_named_import = info.name and info.greedy is None
    return 0 if is_named_import else info.seed or 0, len(info.id), info.id


class EpisodeIndex:
    """A cache of episode headers, in memory and on disk. A file is opened only if its mtime has changed."""

    def __init__(self, root: Path, staging: Staging) -> None:
        self._root, self._staging = root, staging
        self._directory = root / "derived" / "listings-v2"
        self._current_entries: dict[str, Mapping[str, IndexEntry]] = {}
        self._listings: dict[str, tuple[object, tuple[EpisodeInfo, ...]]] = {}
        """By agent id, the state of its files and the episodes that `list_episodes` returned for that."""
        self._saved_entries: dict[str, Mapping[str, IndexEntry]] = {}

    def list_episodes(
        self, agent_id: str, corrupt_paths: Container[Path], load_errors: list[str]
    ) -> tuple[EpisodeInfo, ...]:
        """Return an agent's episodes in order, except deleted ones and those in `corrupt_paths`.

        The result is the same object until one of the agent's files changes.
        The error message of each file that fails to open is appended to `load_errors`. If the steps of an
        old file had to be read, the index is saved, so that no other process reads them again.
        """
        if agent_id not in self._current_entries:
            self._current_entries[agent_id] = self._saved_entries[agent_id] = self._read_saved_entries(
                agent_id
            )
        previous_entries, entries, deleted_labels = self._current_entries[agent_id], {}, set()
        has_opened_files = has_read_steps = False
        for file in self._scan_directory(agent_id):
            label, _, suffix = file.name.rpartition(".")
            if suffix == "deleted":
                deleted_labels.add(label)
            elif suffix == "zip" and not (corrupt_paths and Path(file.path) in corrupt_paths):
                try:
                    mtime_ns, entry = file.stat().st_mtime_ns, previous_entries.get(file.name)
                    if entry is None or entry.mtime_ns != mtime_ns:
                        episode_file = EpisodeFile(Path(file.path))
                        if (infos := episode_file.infos)[0].ending is None:
                            infos, has_read_steps = _add_endings(episode_file), True
                        entry, has_opened_files = IndexEntry(mtime_ns, infos), True
                    entries[file.name] = entry
                except VisitorError as error:
                    load_errors.append(str(error))
                except FileNotFoundError:
                    continue
        self._current_entries[agent_id] = entries
        if has_read_steps:
            self._write_entries(agent_id, entries)
        state, listing = (entries, deleted_labels), self._listings.get(agent_id)
        if listing is None or has_opened_files or listing[0] != state:
            listing = self._listings[agent_id] = (state, _sort_episodes(entries, deleted_labels))
        return listing[1]

    def get_mtimes(self, agent_id: str) -> dict[str, tuple[EpisodeInfo, int]]:
        """Return each episode's info and file mtime in nanoseconds, as of the last `list_episodes` call."""
        entries = self._current_entries.get(agent_id, {})
        return {info.id: (info, entry.mtime_ns) for entry in entries.values() for info in entry.infos}

    def save(self, agent_id: str) -> None:
        """Write an agent's index to disk for other processes, if enough of its entries have changed."""
        entries, saved_entries = (
            self._current_entries.get(agent_id, {}),
            self._saved_entries.get(agent_id, {}),
        )
        changed_count = sum(saved_entries.get(name) is not entry for name, entry in entries.items())
        if should_rewrite_cache(changed_count, len(entries), MIN_INDEXED_FILE_COUNT):
            self._write_entries(agent_id, entries)

    def _write_entries(self, agent_id: str, entries: Mapping[str, IndexEntry]) -> None:
        self._saved_entries[agent_id] = entries
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(INDEX_MEMBER, _IndexFile(dict(entries)).model_dump_json(exclude_defaults=True))
        write_cache_file(self._staging, self._get_index_path(agent_id), buffer.getvalue())
        with suppress(OSError):
            remove_path(self._root / "derived" / OBSOLETE_DIRECTORY)

    def _scan_directory(self, agent_id: str) -> list[os.DirEntry[str]]:
        with suppress(FileNotFoundError), os.scandir(f"{self._root}/agents/{agent_id}/episodes") as files:
            return [*files]
        return []

    def _read_saved_entries(self, agent_id: str) -> dict[str, IndexEntry]:
        if not os.path.exists(f"{self._directory}/{agent_id}.zip"):
            return {}
        path = self._get_index_path(agent_id)
        with suppress(OSError, VisitorError), wrap_decode_errors(path, path.name), open_zip(path) as archive:
            return _IndexFile.model_validate_json(archive.read(INDEX_MEMBER)).root
        return {}

    def _get_index_path(self, agent_id: str) -> Path:
        return self._directory / f"{agent_id}.zip"
