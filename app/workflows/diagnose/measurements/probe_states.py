"""Probe sets: stored states on which the checkpoints of a run are evaluated, without rollouts."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.app.workflows.common.policy_loading import create_observation_reader, load_cached_normaliser
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.recording.episode_recording import load_store_and_agent
from rlvisitor.cache.store import Store

# The images of a probe set are downsampled to about this many values to measure distances.
MAX_DISTANCE_DIMENSIONS = 512

Probe = Mapping[str, Array]
"""Step indices by episode id."""


def list_probe_checkpoints(context: ExperimentContext) -> list[AgentEntry]:
    """Return those of `context.checkpoints` that have the diagnosed agent's kind and spaces."""
    spec = context.agent.spec
    return [
        agent
        for agent in context.checkpoints
        if (agent.spec.kind, agent.spec.observation, agent.spec.action)
        == (spec.kind, spec.observation, spec.action)
    ]


def select_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` evenly spaced `items`, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def sample_probe(episodes: Sequence[EpisodeInfo], state_count: int) -> Probe:
    """Return at most about `state_count` evenly spaced steps, with the same limit for each of `episodes`."""
    limit = max(1, state_count // len(episodes))
    return {info.id: np.array(select_evenly(range(info.length), limit)) for info in episodes}


def read_probe_states(store: Store, probe: Probe) -> Observation:
    """Read the unnormalised, unstacked states of `probe`."""
    return _read_probe(probe, lambda episode_id: store.open_episode(episode_id).read_states)


def select_diverse_rows(observations: Observation, count: int) -> Array:
    """Return the indices of at most `count` distinct finite rows, by farthest-point sampling.

    A policy that has converged on one state would otherwise fill the probe set with it.
    """
    blocks = [part.reshape(len(part), -1) for part in observations.values()]
    vectors = np.hstack(
        [block[:, :: 1 + block.shape[1] // MAX_DISTANCE_DIMENSIONS] for block in blocks], dtype=np.float32
    )
    finite_rows = np.flatnonzero(np.all([np.isfinite(block).all(axis=1) for block in blocks], axis=0))
    if not len(finite_rows):
        raise VisitorError("Every stored observation contains NaN or infinity.")
    vectors = vectors[finite_rows]
    vectors /= np.where((stds := vectors.std(axis=0)) > 0, stds, 1)
    distances = np.full(len(vectors), np.inf)
    indices: list[int] = []
    while len(indices) < count and distances.max() > 0:
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, np.square(vectors - vectors[indices[-1]]).sum(axis=1))
    return np.asarray(finite_rows[indices])


def iter_probe_inputs(
    store: Store, agent_ids: Sequence[str], probe: Probe, trust: bool
) -> Iterator[tuple[Agent, Observation]]:
    """Yield each agent, and the states of `probe` with its own preprocessing. For a worker process."""
    observations: Observation = {}
    previous_normaliser = None
    for agent_id in agent_ids:
        with wrap_load_errors(f"the agent {agent_id}"):
            _, agent = load_store_and_agent(store.root, agent_id, trust)
        normaliser = load_cached_normaliser(store, agent_id)
        if normaliser or previous_normaliser or not observations:
            observations = _read_observations(store, agent_id, probe)
        previous_normaliser = normaliser
        yield agent, observations


def _read_observations(store: Store, agent_id: str, probe: Probe) -> Observation:
    return _read_probe(
        probe, lambda episode_id: create_observation_reader(store, agent_id, store.open_episode(episode_id))
    )


def _read_probe(probe: Probe, create_reader: Callable[[str], Callable[[Array], Observation]]) -> Observation:
    batches = [create_reader(episode_id)(steps) for episode_id, steps in probe.items()]
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
