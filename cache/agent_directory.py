"""The content of one agent's directory: `agent.json`, its notes, the policy's files and the episodes."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.episodes.bundle_writer import write_bundle
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.checksums import encode_file, encode_record
from rlvisitor.cache.io.corruption import CorruptionLog, read_record, read_verified_bytes, rename_corrupt_file
from rlvisitor.cache.io.ids import is_valid_id, split_episode_id

RESTORE_HINT = "Recording from the agent's checkpoint again restores it, and keeps the episodes."


class StoredAgent(FrozenModel):
    """The content of `agent.json`. `added_at` is a Unix timestamp."""

    spec: Annotated[AgentSpec, Field(alias="recipe")]
    added_at: Annotated[float, Field(alias="added")]


class _AgentFiles(dict[str, bytes]):
    """An agent's files by name. A missing file raises `VisitorError`."""

    def __missing__(self, name: str) -> bytes:
        raise VisitorError(f"The policy file {name} is missing. {RESTORE_HINT}")


def read_stored_agent(path: Path) -> StoredAgent:
    return read_record(path, StoredAgent)


def read_notes(directory: Path) -> AgentNotes:
    """Read an agent's notes, which are empty if none were written."""
    with suppress(FileNotFoundError):
        return read_record(directory / "notes.json", AgentNotes)
    return AgentNotes()


def write_notes(directory: Path, notes: AgentNotes, staging: Staging) -> None:
    """Replace an agent's notes. A corrupt notes file is renamed, not overwritten."""
    path = directory / "notes.json"
    with suppress(FileNotFoundError):
        try:
            read_record(path, AgentNotes)
        except CorruptFileError:
            rename_corrupt_file(path)
    staging.write_bytes(path, encode_record(notes))


def find_episode_path(root: Path, episode_id: str) -> Path:
    """Return the file of an episode in the workspace `root`, or the bundle that its label points to."""
    agent_id, label = split_episode_id(episode_id)
    if is_valid_id(agent_id) and is_valid_id(label):
        path = root / "agents" / agent_id / "episodes" / f"{label}.zip"
        if path.is_file():
            return path
        bundle_path = path.with_name(f"{label.rpartition('-')[0]}.zip")
        if bundle_path.is_file() and not path.with_suffix(".deleted").exists():
            return bundle_path
    raise VisitorError(f"The workspace has no episode {episode_id!r}.")


def stat_agent_directories(root: Path) -> list[tuple[str, int]]:
    """Return the names, file counts and mtimes that change with any agent, its notes or its episodes."""
    signatures = []
    with suppress(FileNotFoundError):
        for agent_id in sorted(os.listdir(root / "agents")):
            directory = f"{root}/agents/{agent_id}"
            with suppress(FileNotFoundError, NotADirectoryError):
                signatures.append((agent_id, os.stat(directory).st_mtime_ns))
                file_count = len(os.listdir(f"{directory}/episodes"))
                signatures.append((str(file_count), os.stat(f"{directory}/episodes").st_mtime_ns))
    return signatures


def read_agent_files(directory: Path, corruption_log: CorruptionLog) -> dict[str, bytes]:
    """Read and verify the files in an agent's `files/` directory, by name."""
    files = _AgentFiles()
    for path in directory.glob("files/[!.]*"):
        with corruption_log.make_monitor(path)():
            files[path.name] = read_verified_bytes(path, RESTORE_HINT)
    return files


def write_agent(
    directory: Path,
    agent_id: str,
    spec: AgentSpec,
    files: Mapping[str, bytes],
    batches: Iterable[EpisodeBatch],
) -> None:
    """Create an agent's directory with its spec, its policy `files` and one bundle for each batch."""
    for name in ("files", "episodes"):
        (directory / name).mkdir(parents=True)
    for name, data in files.items():
        (directory / "files" / name).write_bytes(encode_file(name, data))
    (directory / "agent.json").write_bytes(encode_record(StoredAgent(spec=spec, added_at=time.time())))
    episode_count = 0
    for batch in batches:
        write_bundle(directory / "episodes", agent_id, spec.observation, batch, episode_count)
        episode_count += len(batch.lengths)


def restore_agent(directory: Path, spec: AgentSpec, files: Mapping[str, bytes], staging: Staging) -> None:
    """Rewrite corrupt or missing files. The agent id hashes the weights, so `files` match the originals."""
    agent_record = StoredAgent(spec=spec, added_at=time.time()).model_dump_json().encode()
    for name, data in {
        "agent.json": agent_record,
        **{f"files/{name}": files[name] for name in files},
    }.items():
        try:
            (read_stored_agent if data is agent_record else read_verified_bytes)(directory / name)
        except CorruptFileError, FileNotFoundError:
            staging.write_bytes(directory / name, encode_file(name, data))
