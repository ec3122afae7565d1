"""NumPy indexing for arrays whose rows are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rlvisitor.analysis.core.arrays import Array


class LazyArray(ABC):
    """A read-only array whose indexing reads only the selected rows, and returns a copy."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Read the non-negative indices `rows`, in the given order."""

    @abstractmethod
    def _read_row(self, row: int) -> Array: ...

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            return self._read_row(range(len(self))[key])
        keys = [*key] if isinstance(key, tuple) else [key]
        rows = np.arange(len(self))
        position = next((index for index, item in enumerate(keys) if item is not None), None)
        if position is not None:
            rows, keys[position] = _select_rows(rows, keys[position])
        selection: Array = self.take(rows)[*keys]
        return selection

    def __iter__(self) -> Iterator[Array]:
        return map(self._read_row, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.take(np.arange(len(self))), dtype)


def _select_rows(rows: Array, key: Any) -> tuple[Array, Any]:
    """Return the rows that `key` needs, and the equivalent key for an array of only those rows."""
    if isinstance(key, slice):
        return rows[key], slice(None)
    if key is Ellipsis or (np.asarray(key).dtype == np.bool_ and np.ndim(key) != 1):
        return rows, key
    selected_rows = rows[key,]
    unique_rows, inverse = np.unique(selected_rows, return_inverse=True)
    return unique_rows, inverse.reshape(np.shape(selected_rows))
