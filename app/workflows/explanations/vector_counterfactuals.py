"""Counterfactuals for vector observations, in the environment's units before normalisation."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.agents.loaders import can_create_env
from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.explanations.vector_counterfactual import SearchBounds, find_vector_counterfactual
from rlvisitor.app.workflows.common.policy_loading import load_cached_network, load_cached_normaliser
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store


class FeatureChange(FrozenModel):
    name: str
    before: float
    after: float
    deviations: float
    """`after - before`, in standard deviations of the feature over the agent's recorded states."""


class VectorCounterfactual(NamedTuple):
    observation: Observation
    """The network's input, as a batch of size 1."""
    changes: list[FeatureChange]
    """By decreasing magnitude."""


class VectorCounterfactualSearch:
    """The search for one agent. `sample_episodes` provide the standard deviation of each feature."""

    def __init__(
        self, store: Store, agent: AgentEntry, sample_episodes: Sequence[EpisodeInfo], trust: bool
    ) -> None:
        self._store, self._agent, self._sample_episodes, self._trust = store, agent, sample_episodes, trust

    def can_reproduce_observation(self, episode: Episode, t: int) -> bool:
        """Return whether preprocessing the state at step `t` gives the input that the network received."""
        steps = np.array([t])
        reproduced_observations = self._convert_to_observations(
            flatten_observations(episode.read_states(steps))
        )
        recorded_observations = episode.read_observations(steps)
        return np.allclose(
            flatten_observations(reproduced_observations),
            flatten_observations(recorded_observations),
            1e-3,
            1e-4,
        )

    def find_counterfactual(
        self, state: Observation, target_index: int, action_mask: Mask, reference_states: list[Observation]
    ) -> VectorCounterfactual | None:
        """Search for a state near `state` whose greedy action is `target_index`.

        `reference_states` already have that action, and serve as starting points. They and `state` are
        batches of size 1.
        """
        import torch

        from rlvisitor.analysis.agents.devices import use_one_thread
        from rlvisitor.analysis.agents.network import to_tensors

        network = load_cached_network(self._store, self._agent.id, self._trust)

        def score_actions(states: Array) -> Array:
            with torch.inference_mode():
                _, scores = network.forward(to_tensors(self._convert_to_observations(states))).action_output
            return np.where(action_mask, scores.numpy(), -np.inf)

        [original] = flatten_observations(state)
        starts = np.reshape([flatten_observations(start) for start in reference_states], (-1, len(original)))
        # The search amplifies rounding differences, and pages, commands and Python must agree.
        with use_one_thread():
            changed_state = find_vector_counterfactual(
                score_actions, original, target_index, self._bounds, starts
            )
        if changed_state is None:
            return None
        names = [title for part in self._agent.spec.observation for title in part.feature_titles]
        changes = [
            FeatureChange(name=name, before=before, after=after, deviations=(after - before) / std)
            for name, before, after, std in zip(
                names, original, changed_state, self._bounds.scale, strict=True
            )
            if std and not np.isclose(before, after, 0, std * 1e-6)
        ]
        changes.sort(key=lambda change: -abs(change.deviations))
        return VectorCounterfactual(self._convert_to_observations(changed_state[None]), changes)

    def _convert_to_observations(self, states: Array) -> Observation:
        """Split flattened `states` into the observation's parts, and apply the agent's normalisation."""
        parts = self._agent.spec.observation
        split_indices = np.cumsum([np.prod(part.shape, dtype=int) for part in parts])[:-1]
        arrays = np.split(states.astype(np.float32), split_indices, axis=1)
        state = {part.key: array.reshape(-1, *part.shape) for part, array in zip(parts, arrays, strict=True)}
        normaliser = load_cached_normaliser(self._store, self._agent.id)
        return normaliser(state) if normaliser else state

    @cached_property
    def _bounds(self) -> SearchBounds:
        """The bounds of the observation space, or the recorded range if the environment cannot be created."""
        episode_states = [
            self._store.open_episode(info.id).read_states(np.arange(info.length + 1))
            for info in self._sample_episodes
        ]
        states = np.nan_to_num(np.vstack([*map(flatten_observations, episode_states)]), posinf=0, neginf=0)
        space_bounds = _read_space_bounds(self._store, self._agent.id, self._trust)
        low, high = space_bounds or (states.min(axis=0), states.max(axis=0))
        std = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 0)
        return SearchBounds(low, high, scale=std, is_integer=(states == states.round()).all(axis=0))


def flatten_observations(observation: Observation) -> Array:
    """Concatenate the parts of a batch into a float64 array of shape (batch, features)."""
    return np.hstack([part.reshape(len(part), -1) for part in observation.values()], dtype=np.float64)


@lru_cache(8)
def _read_space_bounds(store: Store, agent_id: str, trust: bool) -> tuple[Array, Array] | None:
    """Return the observation space's flattened low and high, or None if the environment cannot be created."""
    from gymnasium.spaces import flatten_space

    from rlvisitor.analysis.envs.space_specs import iter_leaf_spaces

    if can_create_env(store.read_agent_spec(agent_id)):
        with (
            suppress(VisitorError),
            create_simulator(store, agent_id, trust=trust, enable_rendering=False) as simulator,
        ):
            boxes = [flatten_space(space) for _, space in iter_leaf_spaces(simulator.env.observation_space)]
            low, high = (
                np.hstack([getattr(box, name) for box in boxes], dtype=np.float64) for name in ("low", "high")
            )
            return low, high
    return None
