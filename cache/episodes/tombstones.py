"""Digests of deleted episodes. Labels and cached results name episodes by id, so an id is never reused."""

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from rlvisitor.analysis.core.errors import CorruptFileError, DiskFullError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.episodes.replay_verification import is_trajectory_member
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.checksums import encode_record
from rlvisitor.cache.io.corruption import get_file_signature, read_record
from rlvisitor.cache.io.ids import make_id


class _Digests(FrozenModel):
    by_label: dict[str, str]


class Tombstones:
    """The digests of deleted episodes, in one file per agent.

    Only labels derived from a seed need a digest. Those of imported and training episodes are unique.
    """

    def __init__(self, root: Path, staging: Staging) -> None:
        self._root, self._directory, self._staging = root, root / "tombstones", staging
        self._read_cached = lru_cache(8)(lambda path, _signature: read_digests(path))

    def add(self, agent_id: str, episode_paths: Iterable[Path]) -> None:
        """Record the episodes' digests before they are deleted. The caller holds the store's lock."""
        digests = {}
        for path in episode_paths:
            with suppress(CorruptFileError):
                if path.name.startswith("s"):
                    digests[path.stem] = compute_digest(path)
        # Deletion must still succeed on a full disk, since it frees space.
        with suppress(DiskFullError):
            self._write_digests(agent_id, digests)

    def adopt_digests(self, agent_id: str, digests: Mapping[str, str]) -> set[str]:
        """Add another workspace's `digests`, by label. The caller holds the store's lock.

        Returns:
            The labels that were skipped, because they identify a different trajectory in this workspace.
        """
        existing_digests = read_digests(self._directory / f"{agent_id}.json")
        for label in digests:
            with suppress(FileNotFoundError, CorruptFileError):
                existing_digests[label] = compute_digest(
                    self._root / "agents" / agent_id / "episodes" / f"{label}.zip"
                )
        self._write_digests(
            agent_id, {label: digests[label] for label in digests if label not in existing_digests}
        )
        return {label for label, digest in digests.items() if existing_digests.get(label, digest) != digest}

    def choose_label(self, agent_id: str, label: str, episode_path: Path) -> str:
        """Return `label`, with a suffix if a deleted episode had it for another trajectory."""
        path = self._directory / f"{agent_id}.json"
        deleted_digest = self._read_cached(path, get_file_signature(path)).get(label)
        if deleted_digest is None or deleted_digest == (digest := compute_digest(episode_path)):
            return label
        return f"{label}-{digest}"

    def _write_digests(self, agent_id: str, digests: dict[str, str]) -> None:
        if digests:
            path = self._directory / f"{agent_id}.json"
            self._staging.write_bytes(path, encode_record(_Digests(by_label=read_digests(path) | digests)))


def read_digests(path: Path) -> dict[str, str]:
    with suppress(FileNotFoundError):
        return read_record(path, _Digests).by_label
    return {}


def compute_digest(episode_path: Path) -> str:
    """Hash the return and the trajectory's CRCs, which the zip's directory holds."""
    with closing(EpisodeFile(episode_path)) as file:
        checksums = sorted(item for item in file.checksums.items() if is_trajectory_member(item[0]))
        return make_id("", repr((checksums, file.infos[0].total_reward)).encode())
