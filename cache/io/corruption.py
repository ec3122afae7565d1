"""Detection of corrupt files, and a log of them so that other operations can exclude them."""

import errno
import io
import json
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.checksums import strip_checksum
from rlvisitor.cache.io.ids import make_id

CorruptionMonitor = Callable[[], AbstractContextManager[None]]
"""A factory of contexts that wrap each read of one file. They log a `CorruptFileError` and re-raise it."""
_FileSignature = tuple[int, int, int] | None


@contextmanager
def wrap_decode_errors(path: Path, message: str) -> Iterator[None]:
    """Convert errors raised while decoding `path` to `CorruptFileError(message)`.

    A flipped bit can make zipfile or numpy raise almost any exception type, so nearly all are converted.
    """
    try:
        yield
    except FileNotFoundError, MemoryError, VisitorError:
        raise
    except Exception as error:
        # A corrupt offset gives EINVAL. Errors such as EACCES and EMFILE do not indicate corruption.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.EIO):
            raise VisitorError(f"{path} cannot be read: {error.strerror}.") from error
        raise CorruptFileError(message) from error


def open_zip(file: Path | io.BytesIO) -> zipfile.ZipFile:
    """Open a zip file for reading, and validate its central directory, which has no checksum."""
    archive = zipfile.ZipFile(file)
    # rlvisitor writes no comments. A corrupt length field would hide the following members in one.
    if any(member.comment or len(member.extra) > 32 for member in archive.infolist()):
        archive.close()
        raise zipfile.BadZipFile("The zip's central directory is corrupt.")
    return archive


def read_verified_bytes(path: Path, hint: str = "") -> bytes:
    """Read a file, and verify it if it is JSON or `.npz`. JSON is returned without its `crc32` key.

    Raises:
        CorruptFileError: If verification fails. Its message ends with `hint`.
    """
    with wrap_decode_errors(path, f"{path} is corrupt. {hint}".strip()):
        data = path.read_bytes()
        if path.suffix == ".json":
            json.loads(data := strip_checksum(data))
        elif path.suffix == ".npz" and (member := open_zip(io.BytesIO(data)).testzip()):
            raise zipfile.BadZipFile(member)
    return data


def read_record[Record: BaseModel](path: Path, model: type[Record]) -> Record:
    """Read a JSON record, and verify its checksum if it has one."""
    with wrap_decode_errors(path, f"{path} is corrupt, or was not written by rlvisitor."):
        return model.model_validate_json(strip_checksum(path.read_bytes()))


def rename_corrupt_file(path: Path) -> None:
    """Give `path` the suffix `.damaged`. It may hold the only copy of a user's text, so it is not deleted."""
    path.rename(path.with_suffix(f".{time.time_ns()}.damaged"))


class _CorruptionEntry(FrozenModel):
    path: str
    signature: Annotated[_FileSignature, Field(alias="stamp")]
    message: str


class CorruptionLog:
    """The corrupt files of a workspace, shared between processes through `derived/damaged/`.

    Corruption inside a file is detected only when that part is read, so the first reader logs it.
    """

    def __init__(self, root: Path, staging: Staging) -> None:
        self._root, self._staging = root, staging
        self._directory = root / "derived" / "damaged"
        self._entries: dict[str, _CorruptionEntry] = {}

    def make_monitor(self, path: Path) -> CorruptionMonitor:
        """Return a monitor for the current version of `path`, which may stay open after it is replaced."""
        return partial(self._record_corruption, path, get_file_signature(path))

    @contextmanager
    def _record_corruption(self, path: Path, signature: _FileSignature) -> Iterator[None]:
        try:
            yield
        except CorruptFileError as error:
            self._add_entry(
                _CorruptionEntry(
                    path=path.relative_to(self._root).as_posix(), signature=signature, message=str(error)
                )
            )
            raise

    def _add_entry(self, entry: _CorruptionEntry) -> None:
        if (existing := self._entries.get(entry.path)) is None or existing.signature != entry.signature:
            self._entries[entry.path] = entry
            # On a full or read-only disk, the entry exists only in this process's memory.
            with suppress(OSError):
                file = self._directory / f"{make_id('', entry.path.encode())}.json"
                self._staging.write_text(file, entry.model_dump_json())

    def list_corrupt_files(self) -> dict[Path, str]:
        """Return the error message of each logged file that has not been replaced or deleted since."""
        entries = [*self._entries.values()]
        with suppress(OSError):
            for file in self._directory.glob("*.json"):
                with suppress(OSError, ValueError):
                    entries.append(_CorruptionEntry.model_validate_json(file.read_bytes()))
        return {
            self._root / entry.path: entry.message
            for entry in entries
            if entry.signature and entry.signature == get_file_signature(self._root / entry.path)
        }


def get_file_signature(path: Path) -> _FileSignature:
    """Return a value that changes whenever the file does, or None if it is missing."""
    # A file restored from a backup has its old size and mtime, but a new ctime.
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
