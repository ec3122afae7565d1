"""The fingerprint of an import, which detects repeated imports and is part of each imported agent's id.

The hashed text is a stored format: any change to it imports every file again, under new ids. It is therefore
written out here, and does not follow the names of classes or fields.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.importers.base import Trajectories
from rlvisitor.analysis.importers.gzip_files import is_gzipped, iter_decompressed_blocks
from rlvisitor.analysis.importers.minari_dataset import find_minari_data_directory
from rlvisitor.analysis.importers.rllib import find_rllib_files


def hash_content(source: Path) -> str:
    """Return a digest of the content of a file, or of a dataset directory's data files."""
    digest = hashlib.sha256()
    data_directory = find_minari_data_directory(source) or source / "data"
    if data_directory.is_dir():
        files = sorted(data_directory.rglob("*"))
    elif source.is_dir():
        files = find_rllib_files(source) or sorted(source.glob("*.arrow"))
    else:
        files = [source]
    for file in files:
        if file == source and is_gzipped(file):
            # A table has the same digest whether or not it is gzipped.
            content_digest = hashlib.sha256()
            for block in iter_decompressed_blocks(file):
                content_digest.update(block)
            digest.update(content_digest.digest())
        elif file.is_file():
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def compute_fingerprint(content_hash: str, results: Sequence[Trajectories], env_id: str | None) -> str:
    """Hash a source's content and its interpretation, so that a file name or redundant option is irrelevant.

    Args:
        content_hash: The source's `hash_content`.
        results: Everything that the importer read from the source.
        env_id: The `env` option.
    """
    items = [_format_trajectories(trajectories) for trajectories in results]
    if any(boundary_keys := [trajectories.boundary_key for trajectories in results]):
        items.append(repr(boundary_keys))
    if any(camera_keys := [trajectories.camera_key for trajectories in results]):
        items.append(f"cameras={camera_keys!r}")
    return hashlib.sha256(f"[{content_hash!r}, {env_id!r}, [{', '.join(items)}]]".encode()).hexdigest()


def _format_trajectories(trajectories: Trajectories) -> str:
    parts = [_format_observation_part(part) for part in trajectories.observation]
    observation = f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"
    action = _format_action_spec(trajectories.action)
    return f"({trajectories.agent!r}, {observation}, {action}, {trajectories.columns!r})"


def _format_observation_part(part: ObservationPart) -> str:
    return (
        f"ObservationPart(key={part.key!r}, kind={part.kind!r}, shape={part.shape!r}, stack={part.stack!r}, "
        f"categories={part.categories!r}, factors={part.factors!r}, names={part.names!r})"
    )


def _format_action_spec(spec: ActionSpec) -> str:
    return (
        f"ActionSpec(kind={spec.kind!r}, names={spec.names!r}, start={spec.start!r}, "
        f"categories={spec.categories!r}, low={spec.low!r}, high={spec.high!r})"
    )
