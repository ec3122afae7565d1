"""Publication of episode files: the only way to add one to an existing agent. Stored steps are immutable."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.errors import AgentDeletedError, CorruptFileError, ReplayMismatchError
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.episodes.replay_verification import verify_replay, write_extension
from rlvisitor.cache.episodes.tombstones import Tombstones, compute_digest
from rlvisitor.cache.io.atomic import Staging, flush_files
from rlvisitor.cache.io.corruption import get_file_signature
from rlvisitor.cache.io.ids import make_episode_id


class Publication(NamedTuple):
    """The result of publishing an episode file."""

    path: Path
    """The stored file that now holds the episode."""
    outcome: Literal["created", "extended", "unchanged"]


class EpisodePublisher:
    """The writer of agents' `episodes/` directories. `lock()` must exclude all other writers."""

    def __init__(
        self,
        root: Path,
        staging: Staging,
        tombstones: Tombstones,
        lock: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._root, self._staging, self._tombstones, self._lock = root, staging, tombstones, lock

    def publish(
        self, temp_path: Path, agent_id: str, label: str, duplicates_pattern: str | None = None
    ) -> Publication:
        """Store an episode file, or add its additional steps, frames and step cap to the stored episode.

        Args:
            temp_path: A complete episode file in the staging directory. It may be renamed.
            agent_id: The id of the episode's agent.
            label: The part of the episode id after the agent id.
            duplicates_pattern: A glob of the agent's other files that may hold the same trajectory.

        Raises:
            ReplayConflictError: If the file conflicts with the stored episode, which is left unchanged.
            AgentDeletedError: If the agent was deleted in the meantime.
        """
        directory = self._root / "agents" / agent_id / "episodes"
        target = directory / f"{label}.zip"

        def stat_candidates() -> dict[Path, object]:
            paths = (
                [target] if target.exists() or not duplicates_pattern else directory.glob(duplicates_pattern)
            )
            return {path: signature for path in sorted(paths) if (signature := get_file_signature(path))}

        # Verification can take seconds, so it runs unlocked and is retried after a concurrent write.
        while True:
            signatures = stat_candidates()
            with self._staging.reserve_path(target) as extension_path:
                try:
                    source, result = _plan_publication(temp_path, target, [*signatures], extension_path)
                except FileNotFoundError:
                    if stat_candidates() == signatures:
                        raise
                    continue
                if source is None:
                    return result
                is_new = result.path not in signatures
                if (
                    is_new
                    and (new_label := self._tombstones.choose_label(agent_id, label, temp_path)) != label
                ):
                    return self._publish_with_label(temp_path, agent_id, new_label)
                flush_files(source)
                with self._lock():
                    if not directory.parent.is_dir():
                        raise AgentDeletedError.from_id(agent_id)
                    if stat_candidates() == signatures:
                        directory.mkdir(exist_ok=True)
                        source.replace(result.path)
                        return result

    def _publish_with_label(self, temp_path: Path, agent_id: str, label: str) -> Publication:
        with self._staging.reserve_path(self._root / "agents" / agent_id) as renamed_path:
            with closing(EpisodeFile(temp_path)) as file:
                file.copy_with_fields(renamed_path, id=make_episode_id(agent_id, label))
            return self.publish(renamed_path, agent_id, label)


def _plan_publication(
    temp_path: Path, target: Path, candidates: list[Path], extension_path: Path
) -> tuple[Path | None, Publication]:
    """Return the file to rename, if any, and the result. An extension is written to `extension_path`."""
    for path in candidates:
        with closing(EpisodeFile(temp_path)) as replay:
            is_verified = False
            try:
                with closing(EpisodeFile(path)) as stored_file:
                    is_copy = stored_file.has_same_content(replay)
                    if not is_copy:
                        verify_replay(stored_file, replay)
                    is_verified = True
                    stored_file.verify_checksums()
                    if not is_copy and write_extension(stored_file, replay, extension_path):
                        return extension_path, Publication(path, "extended")
                    return None, Publication(path, "unchanged")
            except ReplayMismatchError:
                if path == target:
                    raise
            except CorruptFileError:
                # Replace the stored file only if it is the corrupt one.
                replay.verify_checksums()
                if path == target and not is_verified:
                    _verify_digest(path, temp_path)
    return temp_path, Publication(target, "created")


def _verify_digest(corrupt_path: Path, temp_path: Path) -> None:
    """Raise if the trajectories differ. A corrupt file still has a digest if its header is intact."""
    with suppress(CorruptFileError):
        if compute_digest(corrupt_path) != compute_digest(temp_path):
            raise ReplayMismatchError(
                f"{corrupt_path} is corrupt, and the replay has a different trajectory."
            )
