"""The workspace's copy of each run's logged scalars.

A source, such as one event file, is stored as `runs/RUN_ID/scalars/SOURCE.bin`: a line of JSON, then each
scalar's int64 steps and float64 values. The line gives their offsets, so one scalar is read without the rest.
"""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from pydantic import Field, JsonValue

from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.merging import Segment, assign_series_names, merge_series
from rlvisitor.cache.io.checksums import encode_record, strip_checksum
from rlvisitor.cache.io.corruption import get_file_signature, wrap_decode_errors
from rlvisitor.cache.io.ids import is_valid_id, make_id
from rlvisitor.cache.store import Store

BYTES_PER_POINT = 16
CACHED_RUN_COUNT = 2048

_FileVersions = tuple[tuple[str, tuple[int, int, int]], ...]
"""The name and signature of each file of a run."""


class SourceMetadata(FrozenModel):
    """What is stored about a source besides its scalars."""

    signature: str = ""
    """A digest that changes with the source's files."""
    segment: Segment | None = None
    hyperparameters: dict[str, JsonValue] = Field(default_factory=dict)


class _Header(FrozenModel):
    key: str
    metadata: SourceMetadata
    series: dict[str, tuple[int, int, int]]
    """Each scalar's offset after the header, its point count and its CRC-32."""


class _RunIndex(NamedTuple):
    sources: list[tuple[Path, _Header]]
    members: dict[str, list[tuple[int, str]]]
    """For each series, its indices in `sources` and its tag there."""
    errors: dict[Path, str]


class RunScalarRepository:
    """Logged scalars by run id. A corrupt file is skipped, and the catalog reports it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list_names(self, run_id: str) -> list[str]:
        """Return the sorted names of a run's scalars."""
        return sorted(self._load_index(run_id).members)

    def read_series(self, run_id: str, name: str) -> ScalarSeries | None:
        """Return one scalar, merged from all sources, or None if the run lacks it. It may be read-only."""
        index, parts = self._load_index(run_id), []
        for source_index, tag in index.members.get(name, ()):
            path, header = index.sources[source_index]
            with (
                suppress(CorruptFileError, FileNotFoundError),
                self._store.corruption_log.make_monitor(path)(),
            ):
                if series := _read_stored_series(path, tag):
                    parts.append((header.metadata.segment, series))
        return merge_series(parts) if parts else None

    def read_source(self, run_id: str, source_key: str) -> dict[str, ScalarSeries]:
        """Return the scalars that a run has from `source_key`, or none if that is missing or corrupt."""
        path = self._get_source_path(run_id, source_key)
        with suppress(CorruptFileError, FileNotFoundError):
            return _read_stored_source(path)
        return {}

    def read_hyperparameters(self, run_id: str) -> dict[str, JsonValue]:
        """Return the hyperparameters in a run's event files. Those of a later file take precedence."""
        sources = [header.metadata for _, header in self._load_index(run_id).sources]
        sources.sort(key=lambda metadata: metadata.segment.start_time if metadata.segment else 0)
        return {name: value for metadata in sources for name, value in metadata.hyperparameters.items()}

    def read_signatures(self, run_id: str) -> dict[str, str]:
        """Return the `SourceMetadata.signature` of each source by key, except for those known as corrupt."""
        sources = self._load_index(run_id).sources
        corrupt_files = self._store.corruption_log.list_corrupt_files()
        return {
            header.key: header.metadata.signature for path, header in sources if path not in corrupt_files
        }

    def add_series(
        self,
        run_id: str,
        source_key: str,
        series: Mapping[str, ScalarSeries],
        metadata: SourceMetadata | None = None,
    ) -> None:
        """Atomically replace the scalars that a run has from `source_key`, which may be any text."""
        blocks, entries, offset = [], {}, 0
        for name, (steps, values) in series.items():
            if len(steps) != len(values):
                raise ValueError(f"{name!r} has {len(steps)} steps and {len(values)} values.")
            if len(steps):
                blocks.append(np.asarray(steps, "<i8").tobytes() + np.asarray(values, "<f8").tobytes())
                entries[name] = (offset, len(steps), zlib.crc32(blocks[-1]))
                offset += len(blocks[-1])
        header = _Header(key=source_key, metadata=metadata or SourceMetadata(), series=entries)
        path = self._get_source_path(run_id, source_key)
        with self._store.staging.write_atomically(path) as temp_path, temp_path.open("wb") as file:
            file.writelines([encode_record(header), b"\n", *blocks])

    def get_revision(self) -> str:
        """Return a hash that changes with any run's scalars."""
        directories = sorted(self._store.root.glob("runs/*/scalars"))
        return make_id("", repr([(path.parent.name, _list_files(path)) for path in directories]).encode())

    def _get_directory(self, run_id: str) -> Path:
        if not is_valid_id(run_id):
            raise VisitorError(f"{run_id!r} is not a valid run id.")
        return self._store.root / "runs" / run_id / "scalars"

    def _get_source_path(self, run_id: str, source_key: str) -> Path:
        return self._get_directory(run_id) / f"{make_id('', source_key.encode())}.bin"

    def _load_index(self, run_id: str) -> _RunIndex:
        directory = self._get_directory(run_id)
        index = _read_index(directory, _list_files(directory))
        for path, message in index.errors.items():
            with suppress(CorruptFileError), self._store.corruption_log.make_monitor(path)():
                raise CorruptFileError(message)
        return index


def count_verified_points(path: Path) -> int:
    """Return the number of points in one source's file, or raise `CorruptFileError`."""
    return sum(len(series.steps) for series in _read_stored_source(path).values())


def _list_files(directory: Path) -> _FileVersions:
    with suppress(FileNotFoundError, NotADirectoryError):
        names = sorted(name for name in os.listdir(directory) if name.endswith(".bin"))
        return tuple(
            (name, signature) for name in names if (signature := get_file_signature(directory / name))
        )
    return ()


@lru_cache(CACHED_RUN_COUNT)
def _read_index(directory: Path, files: _FileVersions) -> _RunIndex:
    sources, errors = [], {}
    for name, _ in files:
        path = directory / name
        try:
            with wrap_decode_errors(path, _format_corruption(path)), path.open("rb") as file:
                sources.append((path, _read_header(file)))
        except FileNotFoundError:
            continue
        except CorruptFileError as error:
            errors[path] = str(error)
    members = assign_series_names([(header.metadata.segment, header.series) for _, header in sources])
    return _RunIndex(sources, members, errors)


def _read_header(file: BinaryIO) -> _Header:
    return _Header.model_validate_json(strip_checksum(file.readline()))


def _read_stored_series(path: Path, tag: str) -> ScalarSeries | None:
    with wrap_decode_errors(path, _format_corruption(path)), path.open("rb") as file:
        # The header is read again, because another process may have replaced the file since it was indexed.
        if (entry := _read_header(file).series.get(tag)) is None:
            return None
        return _read_block(file, file.tell(), tag, entry)


def _read_stored_source(path: Path) -> dict[str, ScalarSeries]:
    with wrap_decode_errors(path, _format_corruption(path)), path.open("rb") as file:
        entries, data_offset = _read_header(file).series, file.tell()
        return {tag: _read_block(file, data_offset, tag, entry) for tag, entry in entries.items()}


def _read_block(file: BinaryIO, data_offset: int, tag: str, entry: tuple[int, int, int]) -> ScalarSeries:
    offset, point_count, checksum = entry
    file.seek(data_offset + offset)
    if zlib.crc32(data := file.read(point_count * BYTES_PER_POINT)) != checksum:
        raise ValueError(f"The CRC-32 of {tag!r} does not match.")
    steps, values = np.frombuffer(data, "<i8").reshape(2, point_count)
    return ScalarSeries(steps, values.view("<f8"))


def _format_corruption(path: Path) -> str:
    return f"{path} is corrupt. Record the run again to restore its logged scalars."
