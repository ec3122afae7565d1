"""An agent's recorded states as standardised vectors, for distance computations."""

from functools import cached_property

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.embedding.features import (
    FeatureBlock,
    Standardiser,
    build_state_blocks,
    concatenate_blocks,
)
from rlvisitor.cache.store import Store

SAMPLE_STATE_COUNT = 1000
SAMPLE_EPISODE_COUNT = 20


class StateVectorReader:
    """A reader of an agent's states with standardised features. It never reads frames.

    Rows index the steps of the agent's episodes, concatenated.

    Attributes:
        sampled_episodes: At most `SAMPLE_EPISODE_COUNT` evenly spaced episodes, which fit the standardiser.
        episode_starts: The first row of each episode, followed by the row count.
    """

    def __init__(self, store: Store, agent: AgentEntry) -> None:
        self._store, self._episodes = store, agent.episodes
        self.sampled_episodes = agent.episodes[:: 1 + (len(agent.episodes) - 1) // SAMPLE_EPISODE_COUNT]
        self.episode_starts = np.cumsum([0, *(info.length for info in agent.episodes)])

    def locate_row(self, row: int) -> tuple[str, int]:
        """Return the episode id and the step of `row`."""
        index = int(np.searchsorted(self.episode_starts, row, side="right")) - 1
        return self._episodes[index].id, int(row - self.episode_starts[index])

    def read_rows(self, start: int, end: int) -> Array:
        """Return the vectors of rows `start` to `end - 1`, which must lie in one episode."""
        episode_id, t = self.locate_row(start)
        return self.read_steps(episode_id, np.arange(t, t + end - start))

    def read_steps(self, episode_id: str, steps: Array) -> Array:
        standardiser, _ = self._standardiser_and_sample
        return standardiser(self._read_blocks(episode_id, steps))

    @property
    def sample(self) -> Array:
        """The vectors of about `SAMPLE_STATE_COUNT` evenly spaced steps of `sampled_episodes`."""
        return self._standardiser_and_sample[1]

    @cached_property
    def _standardiser_and_sample(self) -> tuple[Standardiser, Array]:
        episodes = self.sampled_episodes
        stride = max(1, sum(info.length for info in episodes) // SAMPLE_STATE_COUNT)
        sample = concatenate_blocks(
            [self._read_blocks(info.id, np.arange(0, info.length, stride)) for info in episodes]
        )
        standardiser = Standardiser.fit(sample)
        return standardiser, standardiser(sample)

    def _read_blocks(self, episode_id: str, steps: Array) -> list[FeatureBlock]:
        episode = self._store.open_episode(episode_id)
        return build_state_blocks(episode.read_states(steps), episode.parts)
