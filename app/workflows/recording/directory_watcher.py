"""Detection of changed files under a path, by polling, which also works on network file systems."""

import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlvisitor.analysis.agents.checkpoint import MAX_DEPTH
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.recording.log_search import is_readable_path
from rlvisitor.cache.io.corruption import get_file_signature

# `CheckpointCallback` saves a VecNormalize after its zip, and the two must be read together.
SETTLE_SECONDS = 2.0
MAX_FILES = 200_000

FileSignature = tuple[int, int, int]


class DirectoryWatcher:
    """The files within `MAX_DEPTH` levels of `path`, or the file `path`. It need not exist yet.

    Args:
        excluded_directory: A directory that is not searched, such as a workspace inside `path`.
    """

    def __init__(self, path: Path, excluded_directory: Path) -> None:
        self._path, self._excluded_directory = path, excluded_directory
        self.signatures: dict[Path, FileSignature] = {}
        """The state of every file at the last scan."""
        self._settled_signatures: dict[Path, FileSignature] = {}
        self._change_times: dict[Path, float] = {}

    @property
    def unsettled_files(self) -> set[Path]:
        """The files that changed within `SETTLE_SECONDS` of the last scan."""
        return self.signatures.keys() - self._settled_signatures.keys()

    def scan_files(self) -> set[Path]:
        """Update `signatures`, and return the files that have settled since the last scan.

        Raises:
            VisitorError: If there are over `MAX_FILES` files, or a link leaves `limit_log_search`.
        """
        signatures: dict[Path, FileSignature] = {}
        _validate_readable(self._path)
        for file in self._iter_files(self._path, MAX_DEPTH) if self._path.is_dir() else [self._path]:
            if signature := get_file_signature(file):
                signatures[file] = signature
            if len(signatures) > MAX_FILES:
                raise VisitorError(f"{self._path} holds over {MAX_FILES:,} files. Follow fewer runs.")
        now = time.time()
        # A file server's clock may be ahead, so a change is no later than the scan that found it.
        self._change_times = {
            file: self._change_times[file]
            if self.signatures.get(file) == signature
            else min(now, get_change_time(signature))
            for file, signature in signatures.items()
        }
        previous_signatures, self.signatures = self._settled_signatures, signatures
        self._settled_signatures = {
            file: signature
            for file, signature in signatures.items()
            if now - self._change_times[file] >= SETTLE_SECONDS
        }
        return {file for file, _ in self._settled_signatures.items() - previous_signatures.items()}

    def _iter_files(self, directory: Path, depth: int) -> Iterator[Path]:
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError):
            entries = [*os.scandir(directory)]
        for entry in entries:
            path = directory / entry.name
            if entry.is_symlink():
                _validate_readable(path)
            if entry.name.startswith("."):
                continue
            if not (os.path.isdir(path) if entry.is_symlink() else entry.is_dir()):
                yield path
            elif depth > 1 and path.resolve() != self._excluded_directory:
                yield from self._iter_files(path, depth - 1)


def _validate_readable(path: Path) -> None:
    if not is_readable_path(path):
        raise VisitorError(f"{path} resolves outside the directories that pages may read.")


def get_change_time(signature: FileSignature) -> float:
    """Return the Unix time at which a file was last written, copied or renamed."""
    return max(signature[1:]) / 1e9


def is_incomplete_zip(file: Path) -> bool:
    """Return whether `file` is named or starts as a zip, but lacks the index that is written last."""
    with suppress(OSError), file.open("rb") as stream:
        return (file.suffix.lower() == ".zip" or stream.read(2) == b"PK") and not zipfile.is_zipfile(stream)
    return False
