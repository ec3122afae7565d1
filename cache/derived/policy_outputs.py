"""Cached outputs of policies that were evaluated on recorded states."""

from collections.abc import Iterable, Mapping

import numpy as np

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.diagnosis.policy_diff import GREEDY_ACTION, PolicyOutputs
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.store import Store


class PolicyOutputCache:
    """The policy outputs of each agent, by episode."""

    def __init__(self, store: Store) -> None:
        self._derived = DerivedDirectory(store, "opinions")

    def get_revision(self) -> str:
        """Return a string that changes whenever an agent's outputs are written."""
        return str(self._derived.get_mtime_ns("."))

    def read(self, agent_id: str, episodes: Iterable[EpisodeInfo]) -> dict[str, PolicyOutputs]:
        """Return the agent's outputs for those `episodes` that are cached at their current length."""
        if (arrays := self._derived.read_arrays(f"{agent_id}.npz")) is None:
            return {}
        episode_ids, ends = arrays.pop("episodes").tolist(), arrays.pop("ends").tolist()
        spans = dict(zip(episode_ids, map(slice, [0, *ends[:-1]], ends, strict=True), strict=True))
        return {
            info.id: {name: rows[span] for name, rows in arrays.items()}
            for info in episodes
            if (span := spans.get(info.id)) and span.stop - span.start == info.length
        }

    def write(self, agent_id: str, outputs_by_episode: Mapping[str, PolicyOutputs]) -> None:
        """Replace all cached outputs of the agent."""
        ends = np.cumsum([len(outputs[GREEDY_ACTION]) for outputs in outputs_by_episode.values()])
        arrays = {
            "episodes": np.array([*outputs_by_episode]),
            "ends": ends,
            **concatenate_outputs(outputs_by_episode.values()),
        }
        self._derived.write_arrays(f"{agent_id}.npz", arrays)


def concatenate_outputs(episode_outputs: Iterable[PolicyOutputs]) -> PolicyOutputs:
    episode_outputs = [*episode_outputs]
    return {
        name: np.concatenate([outputs[name] for outputs in episode_outputs]) for name in episode_outputs[0]
    }
