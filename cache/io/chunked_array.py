"""Arrays stored as zstd-compressed chunks of rows, so that reading a row decompresses only its chunk."""

import copy
import math
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np
import pyarrow as pa

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import count_non_finite
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.cache.io.lazy_array import LazyArray

CHUNK_BYTES = 3 << 20
MIN_CHUNK_ROWS = 8
MAX_CHUNK_ROWS = 4096


class ArrayLayout(FrozenModel):
    """The dtype, shape and chunk size of a stored array."""

    dtype: str
    shape: tuple[int, ...]
    chunk_rows: int


class ChunkWriter:
    """A buffer of rows that compresses and stores each chunk when it is full.

    Args:
        example_row: A row with the array's dtype and row shape.
        store_chunk: Called with each chunk's index and compressed bytes.
        executor: If given, full chunks are compressed and stored there while the next one fills.
    """

    def __init__(
        self, example_row: Array, store_chunk: Callable[[int, bytes], None], executor: Executor | None = None
    ) -> None:
        row_bytes = max(example_row.nbytes, 1)
        # With an executor the caller waits only for the last chunk, so smaller chunks are faster.
        chunk_bytes = min(CHUNK_BYTES, max(CHUNK_BYTES // 6, 32 * row_bytes)) if executor else CHUNK_BYTES
        chunk_rows = min(max(chunk_bytes // row_bytes, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)
        self._buffer = np.empty((chunk_rows, *example_row.shape), example_row.dtype)
        self._store_chunk = store_chunk
        self._executor = executor
        self._spare_buffer = np.empty_like(self._buffer) if executor else self._buffer
        self._pending_write: Future[None] | None = None
        self.row_count = 0
        self.non_finite_count = 0

    def extend(self, rows: Array) -> None:
        chunk_rows = len(self._buffer)
        while len(rows):
            start = self.row_count % chunk_rows
            head, rows = rows[: chunk_rows - start], rows[chunk_rows - start :]
            self._buffer[start : start + len(head)] = head
            self.row_count += len(head)
            if self.row_count % chunk_rows == 0:
                self._flush(chunk_rows)

    def append(self, row: Array) -> None:
        self._buffer[self.row_count % len(self._buffer)] = row
        self.row_count += 1
        if self.row_count % len(self._buffer) == 0:
            self._flush(len(self._buffer))

    def close(self) -> ArrayLayout:
        """Store the remaining rows, wait for pending writes, and return the array's layout."""
        if buffered_rows := self.row_count % len(self._buffer):
            self._flush(buffered_rows)
        if self._pending_write:
            self._pending_write.result()
        shape = (self.row_count, *self._buffer.shape[1:])
        return ArrayLayout(dtype=self._buffer.dtype.str, shape=shape, chunk_rows=len(self._buffer))

    def _flush(self, row_count: int) -> None:
        chunk = (self.row_count - 1) // len(self._buffer), self._buffer[:row_count]
        if self._executor is None:
            self._compress_and_store(*chunk)
            return
        if self._pending_write:
            self._pending_write.result()
        self._pending_write = self._executor.submit(self._compress_and_store, *chunk)
        self._buffer, self._spare_buffer = self._spare_buffer, self._buffer

    def _compress_and_store(self, index: int, rows: Array) -> None:
        self.non_finite_count += int(count_non_finite(rows).sum())
        buffer = rows.reshape(-1).view(np.uint8)
        self._store_chunk(index, pa.Codec("zstd", compression_level=1).compress(buffer, asbytes=True))


class ChunkedArray(LazyArray):
    """A stored array, read on demand through `load_chunk(index)`."""

    def __init__(self, layout: ArrayLayout, load_chunk: Callable[[int], bytes]) -> None:
        self.shape = layout.shape
        self.dtype = np.dtype(layout.dtype)
        self.chunk_rows = layout.chunk_rows
        self._chunks = _ChunkCache(layout, load_chunk)
        self._first_row = 0

    def slice_rows(self, first_row: int, row_count: int) -> ChunkedArray:
        """Return a view of `row_count` rows from `first_row`, which shares this array's chunk cache."""
        if row_count == len(self):
            return self
        view = copy.copy(self)
        view._first_row, view.shape = first_row, (row_count, *self.shape[1:])
        return view

    def __len__(self) -> int:
        return self.shape[0]

    def _read_row(self, row: int) -> Array:
        index, offset = divmod(self._first_row + row, self._chunks.chunk_rows)
        return np.array(self._chunks[index][offset])

    def take(self, rows: Array) -> Array:
        """Read the row indices `rows` in the given order, decompressing each chunk at most once."""
        if len(rows) and self._first_row + len(self) <= self._chunks.chunk_rows:
            return self._chunks[0].take(self._first_row + rows, axis=0)
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        indices, offsets = np.divmod(self._first_row + rows, self._chunks.chunk_rows)
        for index in np.unique(indices):
            positions = np.flatnonzero(indices == index)
            result[_to_slice_if_contiguous(positions)] = self._chunks[int(index)][
                _to_slice_if_contiguous(offsets[positions])
            ]
        return result


class _ChunkCache:
    """The chunks of an array. The last one read is cached, since most reads are of neighbouring rows."""

    def __init__(self, layout: ArrayLayout, load_chunk: Callable[[int], bytes]) -> None:
        self.chunk_rows = layout.chunk_rows
        self._layout, self._load_chunk = layout, load_chunk
        self._last_chunk: tuple[int, Array] | None = None

    def __getitem__(self, index: int) -> Array:
        if (cached_chunk := self._last_chunk) is None or cached_chunk[0] != index:
            cached_chunk = self._last_chunk = index, _decompress_chunk(self._layout, self._load_chunk, index)
        return cached_chunk[1]


def _decompress_chunk(layout: ArrayLayout, load_chunk: Callable[[int], bytes], index: int) -> Array:
    shape = (min(layout.chunk_rows, layout.shape[0] - index * layout.chunk_rows), *layout.shape[1:])
    byte_count = math.prod(shape) * np.dtype(layout.dtype).itemsize
    # Arrow's default pool retains freed memory per thread, which costs a server hundreds of megabytes.
    buffer = pa.Codec("zstd").decompress(load_chunk(index), byte_count, memory_pool=pa.system_memory_pool())
    return np.frombuffer(buffer, layout.dtype).reshape(shape)


def _to_slice_if_contiguous(rows: Array) -> Array | slice:
    """Return consecutive indices as a slice, since indexing with a slice avoids a copy."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
