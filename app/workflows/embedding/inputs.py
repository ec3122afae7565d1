"""Reading of the states, transitions or activations from which an embedding is fitted."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import ACTIVATIONS, EpisodeInfo
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.embedding.action_angle_umap import compute_target_directions
from rlvisitor.analysis.embedding.activations import compute_episode_activations
from rlvisitor.analysis.embedding.features import (
    FeatureBlock,
    build_state_blocks,
    build_transition_blocks,
    concatenate_blocks,
)
from rlvisitor.analysis.embedding.pca import PcaReducer
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.workflows.common.policy_loading import (
    compute_episode_start_mask,
    create_observation_reader,
    load_cached_network,
)
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

SAMPLE_STATE_COUNT = 3000
SAMPLE_EPISODE_COUNT = 100
BATCH_BYTES = 8 << 20
ENCODER_BATCH_SIZE = 1024
MAX_THREADS = 8


class EmbeddingInputReader:
    """A reader of episodes as feature blocks of the source that `settings` names."""

    def __init__(self, store: Store, settings: EmbeddingSettings, trust: bool) -> None:
        self._store = store
        self._reads_transitions = settings.source == "transitions"
        self._encoder = _Encoder(store, settings.encoder, settings.layer, trust) if settings.encoder else None

    def fit_reducer(self, episodes: Sequence[EpisodeInfo], align_to_observations: bool = False) -> PcaReducer:
        """Fit PCA on a sample of `episodes`.

        If `align_to_observations`, the two leading axes are rotated to match the PCA of the observations.
        """
        sample = self._read_sample(episodes)
        # While a training run uses the CPU, synchronising BLAS threads takes ten times as long as the work.
        with threadpool_limits(1, "blas"):
            reducer = PcaReducer.fit(sample)
            if not align_to_observations:
                return reducer
            observation_reader = EmbeddingInputReader(self._store, EmbeddingSettings(), trust=False)
            observations = observation_reader._read_sample(episodes)
            return reducer.align_to(sample, PcaReducer.fit(observations)(observations))

    def read_directions(self, episodes: Sequence[EpisodeInfo]) -> Array:
        """Return the target direction of every step of `episodes`, for action-angle UMAP."""

        def read_episode_directions(info: EpisodeInfo) -> Array:
            actions = self._store.open_episode(info.id).actions[: info.length]
            return compute_target_directions(actions, self._store.read_agent_spec(info.agent).action)

        return np.concatenate([read_episode_directions(info) for info in episodes])

    def _read_sample(self, episodes: Sequence[EpisodeInfo]) -> list[FeatureBlock]:
        """Read evenly spaced states of evenly spaced episodes."""
        sampled_episodes = episodes[:: 1 + (len(episodes) - 1) // SAMPLE_EPISODE_COUNT]
        stride = max(1, sum(info.length for info in sampled_episodes) // SAMPLE_STATE_COUNT)
        sample = [
            self.read_blocks(self._store.open_episode(info.id), np.arange(0, info.length, stride))
            for info in sampled_episodes
        ]
        return concatenate_blocks(sample)

    def read_features(
        self, episodes: Sequence[EpisodeInfo], reducer: PcaReducer, progress: Progress
    ) -> Array:
        """Return the PCA features of every step. States are read in batches, to bound memory use."""
        ends = np.cumsum([info.length for info in episodes])
        features = np.empty((ends[-1], reducer.axes.shape[1]), np.float32)

        def reduce_episode(info: EpisodeInfo, end: int) -> int:
            episode = self._store.open_episode(info.id)
            rows = features[end - info.length : end]
            state_bytes = sum(int(np.prod(part.unstacked_shape)) for part in episode.parts)
            batch_size = self._encoder.batch_size if self._encoder else max(1, BATCH_BYTES // state_bytes)
            for start in range(0, info.length, batch_size):
                steps = np.arange(start, min(start + batch_size, info.length))
                rows[steps] = reducer(self.read_blocks(episode, steps))
            return end

        # torch already parallelises the encoder's forward pass.
        thread_count = 1 if self._encoder else min(os.cpu_count() or 1, MAX_THREADS)
        executor = ThreadPoolExecutor(thread_count)
        try:
            with threadpool_limits(1, "blas"):
                for completed_rows in executor.map(reduce_episode, episodes, ends):
                    progress("Reading states", completed_rows / ends[-1])
        finally:
            executor.shutdown(cancel_futures=True)
        return features

    def read_blocks(self, episode: Episode, steps: Array) -> list[FeatureBlock]:
        """Return the unreduced features at `steps` of `episode`."""
        if self._encoder:
            return [FeatureBlock(self._encoder(episode, steps), has_shared_unit=True)]
        blocks = build_state_blocks(episode.read_states(steps), episode.parts)
        if not self._reads_transitions:
            return blocks
        next_blocks = build_state_blocks(episode.read_states(steps + 1), episode.parts)
        return build_transition_blocks(
            blocks,
            next_blocks,
            episode.read_actions(steps),
            self._store.read_agent_spec(episode.info.agent).action,
        )


class _Encoder:
    """The activations of one agent's layer: stored ones if available, else computed by its network."""

    def __init__(self, store: Store, agent_id: str, layer: str | None, trust: bool) -> None:
        self._agent_id = agent_id
        self._layer = layer
        self._spec = store.read_agent_spec(agent_id)
        self._store = store
        self._trust = trust
        self._compute_activations: Callable[..., Array] | None = None
        # A recurrent agent replays the episode from step 0 for each batch, so it gets a single batch.
        self.batch_size = sys.maxsize if self._spec.recurrent else ENCODER_BATCH_SIZE

    def __call__(self, episode: Episode, steps: Array) -> Array:
        if episode.info.agent == self._agent_id and not self._layer and ACTIVATIONS in episode.arrays:
            return episode.arrays[ACTIVATIONS].take(steps)
        if self._compute_activations is None:
            from rlvisitor.analysis.agents.network import compute_activations

            encode = partial(
                compute_activations,
                load_cached_network(self._store, self._agent_id, self._trust),
                self._layer,
            )
            self._compute_activations = partial(compute_episode_activations, encode)
        return self._compute_activations(
            compute_episode_start_mask(self._spec, episode),
            create_observation_reader(self._store, self._agent_id, episode),
            steps,
        )
