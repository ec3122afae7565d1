"""Arrays that are read in blocks of rows, so that memory does not grow with their length."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

BLOCK_BYTES = 16 << 20


def get_block_row_count(row_shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    """Return how many rows fit into `BLOCK_BYTES`, at least 1."""
    return max(BLOCK_BYTES // max(math.prod(row_shape) * dtype.itemsize, 1), 1)


@dataclass(frozen=True)
class RowStream:
    """An array whose shape and dtype are known without reading it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_blocks: Callable[[], Iterator[Array]]
    """Each call starts an independent pass, which yields all rows in order, in non-empty blocks."""
    read_selected_blocks: Callable[[Mask], Iterator[Array]] | None = None
    """Like `read_blocks` for the rows of a mask, if the source can skip the others."""

    @classmethod
    def from_array(cls, rows: Array | RowStream) -> RowStream:
        if isinstance(rows, RowStream):
            return rows
        return cls(rows.shape, rows.dtype, lambda: iter([rows] if len(rows) else []))

    @classmethod
    def concatenate(cls, streams: Sequence[RowStream]) -> RowStream:
        """Join `streams`, whose rows must have one shape, along the first axis."""
        dtype = np.result_type(*{stream.dtype for stream in streams})

        def read_blocks(parts: Iterable[RowStream]) -> Iterator[Array]:
            return (block.astype(dtype, copy=False) for part in parts for block in part.read_blocks())

        def read_selected_blocks(mask: Mask) -> Iterator[Array]:
            masks = np.split(mask, np.cumsum([*map(len, streams)])[:-1])
            return read_blocks(map(cls.select_rows, streams, masks, strict=True))

        shape = (sum(map(len, streams)), *streams[0].shape[1:])
        return cls(shape, dtype, lambda: read_blocks(streams), read_selected_blocks)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def read_all(self) -> Array:
        rows, offset = np.empty(self.shape, self.dtype), 0
        for block in self.read_blocks():
            rows[offset : offset + len(block)] = block
            offset += len(block)
        return rows

    def map_blocks(self, transform: Callable[[Array], Array], row_shape: Sequence[int]) -> RowStream:
        """Apply `transform` lazily. It must keep a block's dtype and length, and return `row_shape` rows."""
        return RowStream(
            (len(self), *row_shape),
            self.dtype,
            lambda: map(transform, self.read_blocks()),
            lambda mask: map(transform, self.select_rows(mask).read_blocks()),
        )

    def select_rows(self, mask: Mask) -> RowStream:
        """Return a stream of the rows where `mask` is True."""

        def read_blocks() -> Iterator[Array]:
            if self.read_selected_blocks:
                yield from self.read_selected_blocks(mask)
                return
            offset = 0
            for block in self.read_blocks():
                if (block_mask := mask[offset : offset + len(block)]).any():
                    yield block if block_mask.all() else block[block_mask]
                offset += len(block)

        return RowStream((int(np.count_nonzero(mask)), *self.shape[1:]), self.dtype, read_blocks)


class RowReader:
    """A sequential reader that returns any requested number of a stream's rows."""

    def __init__(self, stream: RowStream) -> None:
        self._blocks = stream.read_blocks()
        self._buffer = np.empty((0, *stream.shape[1:]), stream.dtype)

    def read_rows(self, row_count: int) -> Array:
        blocks = []
        while row_count > len(self._buffer):
            blocks.append(self._buffer)
            row_count -= len(self._buffer)
            self._buffer = next(self._blocks)
        rows, self._buffer = self._buffer[:row_count], self._buffer[row_count:]
        return np.concatenate([*blocks, rows]) if any(map(len, blocks)) else rows
