"""Detection of environment resets from discontinuities in the observations."""

import math
from collections.abc import Iterable

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.row_stream import RowReader, RowStream

MAX_SAMPLED_ROWS = 20
MAX_SAMPLED_FEATURES = 1024
# The rows around a transition from offset 0 to offset 1.
_WINDOW_OFFSETS = np.arange(-2, 4)


def find_jumps(observations: RowStream, next_observations: RowStream) -> Mask:
    """Return for each row but the last whether its next observation differs from the following row."""
    is_jump, offset = np.zeros(len(observations) - 1, np.bool_), 0
    reader = RowReader(observations)
    reader.read_rows(1)
    for block in next_observations.read_blocks():
        if len(block := block[: len(is_jump) - offset]):
            is_jump[offset : offset + len(block)] = _compare_rows(block, reader.read_rows(len(block)))
            offset += len(block)
    return is_jump


def _compare_rows(first: Array, second: Array) -> Mask:
    """Return which rows differ by more than the rounding of float32, or of a coarser dtype of theirs."""
    is_different = np.asarray((first != second).reshape(len(first), -1).any(axis=1))
    epsilons = [float(np.finfo(rows.dtype).eps) for rows in (first, second) if rows.dtype.kind == "f"]
    if epsilons and is_different.any():
        is_close = np.isclose(
            first[is_different], second[is_different], rtol=max(1e-5, *epsilons), atol=1e-6, equal_nan=True
        )
        is_different[is_different] = ~is_close.reshape(len(is_close), -1).all(axis=1)
    return is_different


def is_continuous_after(states: Iterable[RowStream], candidates: Mask, known_ends: Mask) -> bool:
    """Return whether `states` change abruptly after the rows `known_ends`, but not after `candidates`."""
    if not known_ends.any():
        return False
    known_rows, candidate_rows = (
        np.flatnonzero(mask)[:MAX_SAMPLED_ROWS] for mask in (known_ends, candidates)
    )
    rows = np.concatenate([known_rows, candidate_rows])
    is_abrupt = np.hstack([_find_abrupt_features(stream, rows) for stream in states])
    known_fraction, candidate_fraction = (part.mean() for part in np.split(is_abrupt, [len(known_rows)]))
    return bool(known_fraction >= 0.25 and candidate_fraction < known_fraction / 8)


def _find_abrupt_features(stream: RowStream, rows: Array) -> Mask:
    """Return by row and feature whether the next change is over twice as large as those around it."""
    # The first row follows a reset, so it can substitute for the row after the last.
    windows = (rows[:, None] + _WINDOW_OFFSETS) % len(stream)
    is_needed = np.zeros(len(stream), np.bool_)
    is_needed[windows] = True
    stride = math.ceil(math.prod(stream.shape[1:]) / MAX_SAMPLED_FEATURES)
    values = np.concatenate(
        [
            block.reshape(len(block), -1)[:, ::stride].astype(np.float64)
            for block in stream.select_rows(is_needed).read_blocks()
        ]
    )
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.abs(np.diff(values[np.cumsum(is_needed)[windows] - 1], axis=1))
        return np.asarray(changes[:, 2] > 2 * np.delete(changes, 2, axis=1).max(axis=1))
