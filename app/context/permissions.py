"""Limits on the files that a browser can make the server read, and on the jobs that it can submit."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from rlvisitor.analysis.agents.policy_files.formats import detect_format
from rlvisitor.analysis.agents.run_directory import get_run_directory
from rlvisitor.analysis.agents.run_settings import list_settings_files
from rlvisitor.analysis.agents.sb3 import hub
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.minari_dataset import HDF5_FILE, METADATA_FILE
from rlvisitor.analysis.importers.registry import IMPORTERS_BY_SUFFIX
from rlvisitor.app.jobs.requests import JobRequest
from rlvisitor.app.settings import Settings

READ_ONLY_MESSAGE = "This dashboard is read-only."
# The files that recording and importing search a directory for, and the depth of that search.
SCANNED_SUFFIXES = (*IMPORTERS_BY_SUFFIX, ".mp4", ".zip", ".pkl", ".yml", ".yaml", ".json", ".toml")
MAX_SCAN_DEPTH = 5
# The files that are read with a checkpoint: the run's other checkpoints, config, statistics and logs.
CHECKPOINT_SIBLING_PATTERNS = (
    "*.zip",
    "*.yml",
    "*.pkl",
    "*monitor.csv",
    "evaluations.npz",
    "*-v[0-9]*/*.yml",
    "*-v[0-9]*/*.pkl",
)


class Permissions:
    """The permission checks of one dashboard. Each raises `VisitorError` to reject a request.

    A page may read only from the workspace, its uploads and the directories of the `folders` setting.
    """

    def __init__(self, settings: Settings, workspace_root: Path, upload_directory: Path) -> None:
        self._settings = settings
        self.allowed_directories = [directory.expanduser().resolve() for directory in settings.folders]
        for directory in self.allowed_directories:
            if not directory.is_dir():
                raise VisitorError(f"folders (--folder) must name existing directories, got {directory}.")
        self.readable_roots = [*self.allowed_directories, workspace_root, upload_directory.resolve()]

    def check_writable(self) -> None:
        """Reject the request if the dashboard is read-only."""
        if self._settings.read_only:
            raise VisitorError(READ_ONLY_MESSAGE)

    def check_job(self, request: JobRequest) -> None:
        """Reject a job on a read-only dashboard, above a limit, or with a path as an argument."""
        self.check_writable()
        if (episode_count := request.episode_count or 0) > self._settings.max_episodes:
            raise VisitorError(
                f"A page may request at most {self._settings.max_episodes:,} episodes (max_episodes), "
                f"got {episode_count:,}. The command line has no such limit."
            )
        max_seconds = 60 * self._settings.max_job_minutes
        if (seconds := request.duration_seconds or 0) > max_seconds:
            raise VisitorError(
                f"A page may request at most {max_seconds:,g} seconds (max_job_minutes), "
                f"got {seconds:,g}. The command line has no such limit."
            )
        # Some simulators and wrappers read or write the file that an argument names.
        for text in _iter_strings(request.env_arguments):
            if re.search(r"[/\\~]|\.\.", text):
                raise VisitorError(
                    f"A page cannot pass paths to environments or wrappers, got {text}. Use the command line."
                )

    def resolve_source(self, raw_source: str) -> str:
        """Return a run's resolved path, or its unchanged `hf:` name if the `hub` setting allows that."""
        if not raw_source.startswith(hub.HUB_PREFIX):
            return str(self.resolve_path(raw_source))
        if not self._settings.hub:
            raise VisitorError("To let pages download models, start the dashboard with --hub.")
        return raw_source

    def resolve_path(self, raw_path: str) -> Path:
        """Resolve a path that a page gave. It need not exist.

        A relative path is tried against each allowed directory, then against the working directory.

        Raises:
            VisitorError: If the path, or a symbolic link that would be read with it, is outside the readable
                directories. The message does not reveal whether such a path exists.
        """
        try:
            expanded_path = Path(os.path.expanduser(raw_path))
            candidates = [
                (base / expanded_path).resolve() for base in (*self.allowed_directories, Path.cwd())
            ]
            readable_paths = [path for path in candidates if self._is_readable(path)]
            resolved_path = next(
                (path for path in readable_paths if path.exists()), next(iter(readable_paths), None)
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise VisitorError(f"{raw_path!r} is not a path.") from error
        if resolved_path is None:
            joined_names = ", ".join(map(str, self.allowed_directories))
            limit = (
                f"Pages may read only from {joined_names}."
                if joined_names
                else "Pages may not read from any directory."
            )
            raise VisitorError(f"{limit} To allow this path, start the dashboard with --folder DIR.")
        for link in chain(_iter_symlinks(resolved_path, MAX_SCAN_DEPTH), _iter_sibling_inputs(resolved_path)):
            if not self._is_readable(link.resolve()):
                raise VisitorError(f"{link} resolves outside the directories that pages may read.")
        return resolved_path

    def _is_readable(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.readable_roots)


def _iter_symlinks(directory: Path, depth: int) -> Iterator[Path]:
    """Yield the symbolic links that recording or importing `directory` could follow."""
    for child in directory.glob("*") if depth else ():
        if child.is_symlink() and (
            child.is_dir() or child.name.lower().endswith(SCANNED_SUFFIXES) or _is_checkpoint(child)
        ):
            yield child
        yield from _iter_symlinks(child, depth - 1)


def _iter_sibling_inputs(file: Path) -> Iterator[Path]:
    """Yield the paths that are read together with a Minari dataset's file or a checkpoint."""
    if file.name in (HDF5_FILE, METADATA_FILE):
        yield from _iter_symlinks(file.parent, MAX_SCAN_DEPTH)
    elif file.is_dir() or _is_policy_file(file):
        yield from _iter_policy_inputs(file)
    elif file.suffix.lower() == ".zip" or _is_zip(file):
        for pattern in CHECKPOINT_SIBLING_PATTERNS:
            yield from file.parent.glob(pattern)
        yield from (sibling for sibling in file.parent.glob("*") if sibling.is_symlink() and _is_zip(sibling))


def _iter_policy_inputs(path: Path) -> Iterator[Path]:
    """Yield the links beside a policy file, and the config of a run that may be above `path`."""
    directory = path if path.is_dir() else path.parent
    yield from _iter_symlinks(directory, 1)
    yield from list_settings_files(get_run_directory(directory / path.name))


def _is_checkpoint(path: Path) -> bool:
    return _is_zip(path) or _is_policy_file(path)


def _is_policy_file(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and detect_format(path) is not None
    return False


def _is_zip(path: Path) -> bool:
    """Check the content, since checkpoints are detected under any file name."""
    return path.is_file() and zipfile.is_zipfile(path)


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings among the values of nested dicts, lists and tuples."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(child)
