"""A cache of step table columns in one file per agent, which is far faster to read than its episodes."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.store import Store

# Increment when a column is added or its computation changes.
CACHE_VERSION = 1

Columns = Mapping[str, Array]
EpisodeVersion = tuple[str, int]
"""An episode id, and the mtime of its file in nanoseconds."""


def read_columns(store: Store, agent_id: str) -> dict[EpisodeVersion, Columns]:
    arrays = _get_directory(store).read_arrays(f"{agent_id}.npz")
    if arrays is None:
        return {}
    episodes: list[dict[str, Array]] = [{} for _ in arrays["episodes"]]
    for index, name in enumerate(arrays["names"].tolist()):
        values, episode_indices = arrays[f"values{index}"], arrays[f"owners{index}"].tolist()
        for episode_index, (start, end) in zip(
            episode_indices, pairwise(arrays[f"starts{index}"].tolist()), strict=True
        ):
            episodes[episode_index][name] = values[start:end]
    versions = zip(arrays["episodes"].tolist(), arrays["changed"].tolist(), strict=True)
    return dict(zip(versions, episodes, strict=True))


def write_columns(store: Store, agent_id: str, episodes: Mapping[EpisodeVersion, Columns]) -> None:
    values_by_column: dict[tuple[str, object], dict[int, Array]] = defaultdict(dict)
    for episode_index, columns in enumerate(episodes.values()):
        for name, values in columns.items():
            values_by_column[name, values.dtype][episode_index] = values
    arrays = {
        "episodes": np.array([episode_id for episode_id, _ in episodes]),
        "changed": np.array([mtime_ns for _, mtime_ns in episodes]),
        "names": np.array([name for name, _ in values_by_column]),
    }
    for index, values_by_episode in enumerate(values_by_column.values()):
        arrays[f"owners{index}"] = np.array([*values_by_episode])
        arrays[f"starts{index}"] = np.cumsum([0, *map(len, values_by_episode.values())])
        arrays[f"values{index}"] = np.concatenate([*values_by_episode.values()])
    # The step table must still load if the cache cannot be written.
    with suppress(OSError):
        _get_directory(store).write_arrays(f"{agent_id}.npz", arrays)


def _get_directory(store: Store) -> DerivedDirectory:
    return DerivedDirectory(store, f"steps-v{CACHE_VERSION}")
