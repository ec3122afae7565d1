"""Complete episodes as concatenated arrays: the unit that importers read and the store writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.cameras import CameraSource
from rlvisitor.analysis.core.row_stream import RowStream

PER_EPISODE_FIELDS = (
    "lengths",
    "final_observations",
    "final_states",
    "terminated",
    "truncated",
    "names",
    "seeds",
)


@dataclass(frozen=True, kw_only=True)
class EpisodeBatch:
    """Concatenated episodes. `PER_EPISODE_FIELDS` have one row per episode, and the others one per step."""

    lengths: Array
    observations: Mapping[str, Array | RowStream]
    """The observation in which each step's action was selected. Images are channels-first.

    `slice_episodes` and `concatenate` require arrays, not streams.
    """
    final_observations: Mapping[str, Array | RowStream] | None = None
    states: Mapping[str, Array | RowStream] | None = None
    """For the parts of `observations` that are normalised, their values before that."""
    final_states: Mapping[str, Array | RowStream] | None = None
    actions: Array | None = None
    scalars: dict[str, Array] = field(default_factory=dict)
    """Step table columns, including "reward" if the source has rewards."""
    vectors: dict[str, Array] = field(default_factory=dict)
    """Signals with one vector per step."""
    terminated: Mask | None = None
    truncated: Mask | None = None
    names: list[str] | None = None
    """Each episode's name in the source."""
    seeds: list[int | None] | None = None
    source_rows: Array | None = None
    """For a table, each step's row index in the file. It is not stored."""
    cameras: dict[str, CameraSource] = field(default_factory=dict)
    """By name. One that is an observation part needs no entry in `observations`. They cannot be sliced."""

    @property
    def starts(self) -> Array:
        """The index of each episode's first step."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    def sum_per_episode(self, step_values: Array) -> Array:
        return np.add.reduceat(step_values, self.starts)

    def slice_episodes(self, start: int, end: int) -> EpisodeBatch:
        """Return the episodes with indices in [`start`, `end`)."""
        episode_rows = slice(start, end)
        step_rows = slice(int(self.lengths[:start].sum()), int(self.lengths[:end].sum()))
        return EpisodeBatch(
            **{
                name: _slice_field(value, episode_rows if name in PER_EPISODE_FIELDS else step_rows)
                for name, value in vars(self).items()
            }
        )

    @staticmethod
    def concatenate(batches: Sequence[EpisodeBatch]) -> EpisodeBatch:
        """Join `batches`, which must have the same fields and keys. Missing `scalars` are filled with NaN."""
        scalar_keys = dict.fromkeys(key for batch in batches for key in batch.scalars)

        def fill_scalars(batch: EpisodeBatch) -> dict[str, Array]:
            return {key: batch.scalars.get(key, np.full(batch.lengths.sum(), np.nan)) for key in scalar_keys}

        fields = [vars(batch) | {"scalars": fill_scalars(batch)} for batch in batches]
        return EpisodeBatch(**_concatenate_field(fields))


def _slice_field(value: Any, rows: slice) -> Any:
    if isinstance(value, dict):
        return {key: array[rows] for key, array in value.items()}
    return None if value is None else value[rows]


def _concatenate_field(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _concatenate_field([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], list):
        return [item for value in values for item in value]
    return None if values[0] is None else np.concatenate(values)
