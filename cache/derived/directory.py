"""A cache of recomputable arrays and records under a workspace's `derived/` directory."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import NotWritableError, VisitorError
from rlvisitor.cache.io.checksums import encode_record
from rlvisitor.cache.io.corruption import open_zip, read_record, wrap_decode_errors
from rlvisitor.cache.store import Store


class DerivedDirectory:
    """One subdirectory of `derived/`. A corrupt file is treated as a cache miss."""

    def __init__(self, store: Store, *path_parts: str) -> None:
        self._store = store
        self.directory = store.root.joinpath("derived", *path_parts)

    def get_path(self, name: str) -> Path:
        return self.directory / name

    def get_mtime_ns(self, name: str) -> int | None:
        """Return the modification time of the file `name`, or None if it does not exist."""
        with suppress(FileNotFoundError):
            return self.get_path(name).stat().st_mtime_ns
        return None

    def write_arrays(self, name: str, arrays: Mapping[str, Array]) -> None:
        """Write an `.npz` file. In a read-only workspace it stays in memory, since callers read it back."""
        try:
            with self._write_atomically(name) as temp_path, temp_path.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            self._store.unsaved_arrays.pop(self.get_path(name), None)
        except NotWritableError:
            self._store.unsaved_arrays[self.get_path(name)] = {key: np.array(arrays[key]) for key in arrays}

    def read_arrays(self, name: str) -> dict[str, Array] | None:
        """Read an `.npz` file, or return None if it is missing or corrupt."""
        if (unsaved_arrays := self._store.unsaved_arrays.get(self.get_path(name))) is not None:
            return {key: array.copy() for key, array in unsaved_arrays.items()}
        with (
            suppress(OSError, VisitorError),
            wrap_decode_errors(self.get_path(name), name),
            open_zip(self.get_path(name)) as archive,
        ):
            # Read each member fully first: numpy would parse its header before the CRC is checked.
            return {
                member.removesuffix(".npy"): np.load(io.BytesIO(archive.read(member)))
                for member in archive.namelist()
            }
        return None

    def write_record(self, name: str, record: BaseModel) -> None:
        with suppress(NotWritableError), self._write_atomically(name) as temp_path:
            temp_path.write_bytes(encode_record(record))

    def read_record[Record: BaseModel](self, name: str, model: type[Record]) -> Record | None:
        """Read a JSON record, or return None if it is missing or corrupt."""
        with suppress(OSError, VisitorError):
            return read_record(self.get_path(name), model)
        return None

    @contextmanager
    def _write_atomically(self, name: str) -> Iterator[Path]:
        # The directory may be deleted concurrently, which is equivalent to deleting it after the write.
        with (
            suppress(FileNotFoundError),
            self._store.staging.write_atomically(self.get_path(name)) as temp_path,
        ):
            yield temp_path
