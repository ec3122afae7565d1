"""Atomic file writes: write to a temporary path, flush, then rename."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlvisitor.analysis.core.errors import wrap_disk_full_errors, wrap_permission_errors

STALE_AFTER_SECONDS = 24 * 3600


class Staging:
    """A directory of temporary files on the workspace's file system, so that a rename is atomic.

    Args:
        directory: The staging directory. It is created on first use.
        before_change: Called with the target path just before it is replaced or removed. It may raise.
    """

    def __init__(self, directory: Path, before_change: Callable[[Path], None] = lambda _target: None) -> None:
        self.directory = directory
        self._before_change = before_change

    def make_temp_path(self) -> Path:
        """Return a new unique path in the staging directory. The caller must remove or rename it."""
        with wrap_permission_errors(self.directory.parent), wrap_disk_full_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
        return self.directory / uuid.uuid4().hex

    @contextmanager
    def reserve_path(self, target: Path) -> Iterator[Path]:
        """Yield a temporary path for the content of `target`. It is removed unless the block renames it."""
        with _remove_on_exit(self.make_temp_path(), target) as temp_path:
            yield temp_path

    @contextmanager
    def write_atomically(self, target: Path) -> Iterator[Path]:
        """Yield a temporary path for a file or directory, and rename it to `target` if the block succeeds."""
        with self.reserve_path(target) as temp_path:
            yield temp_path
            self._before_change(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            publish_path(temp_path, target)

    @contextmanager
    def write_once(self, target: Path) -> Iterator[Path]:
        """Write a content-addressed directory atomically, unless another process writes it first."""
        is_written = False
        try:
            with self.write_atomically(target) as temp_path:
                yield temp_path
                is_written = True
        except OSError:
            if not (is_written and target.exists()):
                raise

    def write_text(self, target: Path, text: str) -> None:
        with self.write_atomically(target) as temp_path:
            temp_path.write_text(text, encoding="utf-8")

    def write_bytes(self, target: Path, data: bytes) -> None:
        with self.write_atomically(target) as temp_path:
            temp_path.write_bytes(data)

    def remove(self, target: Path) -> None:
        """Remove `target` atomically, so that readers never see a partly deleted directory."""
        self._before_change(target)
        with self.reserve_path(target) as temp_path:
            target.rename(temp_path)

    def remove_stale_files(self) -> None:
        """Remove temporary files older than `STALE_AFTER_SECONDS`, which killed writers left behind."""
        for temp_path in self.directory.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - temp_path.stat().st_mtime > STALE_AFTER_SECONDS:
                    remove_path(temp_path)


def write_cache_file(staging: Staging, target: Path, data: bytes) -> None:
    """Write a recomputable file atomically, or do nothing if the disk is read-only or full.

    It is not flushed, which is slow for thousands of files, so `data` must contain a checksum.
    """
    with suppress(OSError), staging.reserve_path(target) as temp_path:
        temp_path.write_bytes(data)
        target.parent.mkdir(parents=True, exist_ok=True)
        temp_path.replace(target)


@contextmanager
def write_external_file(target: Path) -> Iterator[Path]:
    """Write a file outside the workspace atomically, through a temporary file in the same directory."""
    with _remove_on_exit(target.with_name(f".{uuid.uuid4().hex}.part"), target) as temp_path:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Some libraries report a denied write without an errno.
        temp_path.touch()
        yield temp_path
        publish_path(temp_path, target)


@contextmanager
def _remove_on_exit(temp_path: Path, target: Path) -> Iterator[Path]:
    with wrap_permission_errors(target), wrap_disk_full_errors(target):
        try:
            yield temp_path
        finally:
            remove_path(temp_path)


def publish_path(temp_path: Path, target: Path) -> None:
    """Flush `temp_path` and rename it to `target`, so that a power failure cannot leave a partial file."""
    flush_files(temp_path)
    temp_path.replace(target)


def flush_files(path: Path) -> None:
    """Call `fsync` on the file `path`, or on every file under the directory `path`."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
