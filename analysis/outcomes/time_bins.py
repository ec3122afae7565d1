"""Bins of consecutive steps, for charts of long rollouts in which every stored step counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.outcomes.rollouts import Outcomes, compute_percentiles

# A bin is then about 2 pixels wide, so that a brush can select it.
MAX_BIN_COUNT = 128


@dataclass(frozen=True)
class TimeBins:
    """Bins of `width` steps that cover the steps from 0 to `last_time`. Statistics apply the filters."""

    width: int
    stride: int
    """The interval between stored steps. It divides `width`."""
    last_time: int

    @classmethod
    def from_sets(cls, sets: Sequence[Outcomes]) -> TimeBins:
        """Return the narrowest bins over the steps that all of `sets` reach."""
        stride = max(outcomes.rollouts.stride for outcomes in sets)
        last_row = min(int(outcomes.rollouts.lengths.max()) for outcomes in sets) // stride
        return cls(stride * (1 + last_row // MAX_BIN_COUNT), stride, last_row * stride)

    @property
    def starts(self) -> Array:
        return np.arange(0, self.last_time + 1, self.width)

    @property
    def centres(self) -> Array:
        return (
            np.asarray(self.starts + np.minimum(self.starts + self.width - self.stride, self.last_time)) / 2
        )

    def compute_fan(self, outcomes: Outcomes, variable: str) -> Array:
        """Return the percentiles of all values of `variable` in each bin, with shape (percentiles, bins)."""
        values = self._group_values(outcomes, variable)
        return compute_percentiles(values.reshape(len(values), -1))

    def compute_fractions(self, outcomes: Outcomes, variable: str) -> tuple[Array, Array, Array]:
        """Summarise a binary `variable` in each bin.

        Returns:
            The fraction of running rollouts in which it is always 1, the fraction of steps at which it is 1,
            and the fraction of running rollouts in which it is ever 1.
        """
        values = self._group_values(outcomes, variable)
        return (
            _compute_row_means(np.fmin.reduce(values, axis=1)),
            _compute_row_means(values.reshape(len(values), -1)),
            _compute_row_means(np.fmax.reduce(values, axis=1)),
        )

    def compute_lines(self, outcomes: Outcomes, variable: str) -> list[tuple[Array, Array]]:
        """Return the times and values of each rollout's ends, and of its minimum and maximum in each bin."""
        lines = []
        for values in self._group_values(outcomes, variable).transpose(2, 0, 1):
            is_missing = np.isnan(values)
            offsets = np.arange(len(values)) * values.shape[1]
            valid_rows = np.flatnonzero(~is_missing)
            extreme_rows = [
                offsets + np.where(is_missing, np.inf, sign * values).argmin(axis=1) for sign in (1, -1)
            ]
            rows = np.intersect1d(
                np.concatenate([*extreme_rows, valid_rows[:1], valid_rows[-1:]]), valid_rows
            )
            lines.append((rows * outcomes.rollouts.stride, values.ravel()[rows]))
        return lines

    def _group_values(self, outcomes: Outcomes, variable: str) -> Array:
        """Return a copy of the values with shape (bins, stored steps per bin, rollouts), padded with NaN."""
        stride = outcomes.rollouts.stride
        values = outcomes.series(variable)[: self.last_time // stride + 1].compress(outcomes.shown, axis=1)
        shape = (len(self.starts), self.width // stride, values.shape[1])
        if padding := shape[0] * shape[1] - len(values):
            values = np.pad(values, ((0, padding), (0, 0)), constant_values=np.nan)
        return values.reshape(shape)


def _compute_row_means(values: Array) -> Array:
    """Return the mean of each row's finite values, or NaN if it has none."""
    counts = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(counts, counts, np.nan))
