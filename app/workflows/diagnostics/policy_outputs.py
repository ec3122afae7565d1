"""Batch inference of several policies on the same recorded states, with a cache of their outputs."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.episode import ACTION_MASK, EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.diagnosis.policy_diff import CACHED_SIGNALS, GREEDY_ACTION, PolicyDiff, PolicyOutputs
from rlvisitor.app.workflows.common.agent_compatibility import (
    list_compatible_episodes,
    validate_comparable_agents,
)
from rlvisitor.app.workflows.common.policy_loading import (
    compute_episode_start_mask,
    create_observation_reader,
    load_cached_network,
    load_cached_normaliser,
)
from rlvisitor.cache.derived.policy_outputs import PolicyOutputCache, concatenate_outputs
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

MAX_OUTPUT_VALUES = 500_000_000
IMAGE_BATCH_SIZE, VECTOR_BATCH_SIZE = 64, 4096
# The number of networks that share one pass over the states.
AGENT_GROUP_SIZE = 8
# Each episode of a batch holds a file descriptor.
MAX_OPEN_EPISODES = 64

EpisodeChunk = tuple[Episode, Array]
"""An episode and the indices of consecutive steps of it."""


def read_policy_diff(
    store: Store, environment: Environment, table: StepTable, agents: Sequence[AgentEntry]
) -> PolicyDiff | None:
    """Read the cached outputs of `agents` on the compatible episodes of `table`. None if any is missing."""
    episodes = [
        info
        for info in list_compatible_episodes(store, environment, agents)
        if info.id in table.episode_index_by_id
    ]
    outputs = []
    for agent in agents:
        outputs_by_episode = PolicyOutputCache(store).read(agent.id, episodes)
        if not 0 < len(outputs_by_episode) == len(episodes):
            return None
        outputs.append(concatenate_outputs(outputs_by_episode.values()))
    evaluated_ids = {info.id for info in episodes}
    is_evaluated = [episode_id in evaluated_ids for episode_id in table.episode_index_by_id]
    return PolicyDiff(agents, outputs, table.repeat_per_row(is_evaluated), table)


def evaluate_policies(
    store: Store,
    environment: Environment,
    agents: Sequence[AgentEntry],
    episodes: Sequence[EpisodeInfo],
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> None:
    """Run each of `agents` on every state of `episodes`, and cache the outputs. Cached ones are skipped.

    Raises:
        VisitorError: If the agents are incompatible, or the outputs would exceed `MAX_OUTPUT_VALUES`.
    """
    validate_comparable_agents(store, agents)
    step_count = sum(info.length for info in episodes)
    agents_text = format_count(len(agents), "agent")
    value_count = step_count * len(agents) * (2 + len(agents[0].spec.action.output_names))
    if value_count > MAX_OUTPUT_VALUES:
        raise VisitorError(
            f"The policy outputs must have at most {MAX_OUTPUT_VALUES:,} values, got {value_count:,} for "
            f"{agents_text} on {format_count(step_count, 'step')}. Choose fewer agents."
        )
    for start in range(0, len(agents), AGENT_GROUP_SIZE):
        group = agents[start : start + AGENT_GROUP_SIZE]
        for fraction in _evaluate_group(store, environment, group, episodes, trust):
            progress(f"Evaluating {agents_text}", (start + len(group) * fraction) / len(agents))


def _evaluate_group(
    store: Store,
    environment: Environment,
    agents: Sequence[AgentEntry],
    episodes: Sequence[EpisodeInfo],
    trust: bool,
) -> Iterator[float]:
    """Read each batch of states once for all `agents`, and yield the fraction that is done before each."""
    cache = PolicyOutputCache(store)
    cached_outputs = {agent.id: cache.read(agent.id, environment.episodes) for agent in agents}
    new_outputs: dict[str, dict[str, list[PolicyOutputs]]] = {agent.id: {} for agent in agents}
    pending_episodes = [
        info for info in episodes if any(info.id not in outputs for outputs in cached_outputs.values())
    ]
    completed_steps, total_steps = 0, sum(info.length for info in pending_episodes)
    batch_size = IMAGE_BATCH_SIZE if agents[0].spec.has_image_observations else VECTOR_BATCH_SIZE
    hidden_states: dict[str, object] = {}
    for batch in _iterate_batches(store, pending_episodes, batch_size):
        yield completed_steps / total_steps
        shared_observations: dict[int, Observation] = {}
        for agent_id, cached_episodes in cached_outputs.items():
            indices = [
                index for index, (episode, _) in enumerate(batch) if episode.info.id not in cached_episodes
            ]
            if not indices:
                continue
            chunks = [batch[index] for index in indices]
            observations = [
                _read_observations(store, agent_id, batch, index, shared_observations) for index in indices
            ]
            chunk_outputs = _run_policy(store, agent_id, chunks, observations, hidden_states, trust)
            for (episode, _), outputs in zip(chunks, chunk_outputs, strict=True):
                new_outputs[agent_id].setdefault(episode.info.id, []).append(outputs)
        completed_steps += sum(len(steps) for _, steps in batch)
    for agent_id, chunks_by_episode in new_outputs.items():
        if chunks_by_episode:
            outputs_by_episode = {
                episode_id: concatenate_outputs(outputs) for episode_id, outputs in chunks_by_episode.items()
            }
            cache.write(agent_id, cached_outputs[agent_id] | outputs_by_episode)


def _iterate_batches(
    store: Store, episodes: Sequence[EpisodeInfo], batch_size: int
) -> Iterator[list[EpisodeChunk]]:
    """Split long episodes and group short ones into batches of about `batch_size` steps."""
    batch: list[EpisodeChunk] = []
    row_count = 0
    for info in episodes:
        episode = store.open_episode(info.id)
        for start in range(0, info.length, batch_size):
            steps = np.arange(start, min(start + batch_size, info.length))
            batch.append((episode, steps))
            row_count += len(steps)
            if row_count >= batch_size or len(batch) == MAX_OPEN_EPISODES:
                yield batch
                batch, row_count = [], 0
    if batch:
        yield batch


def _read_observations(
    store: Store,
    agent_id: str,
    batch: list[EpisodeChunk],
    index: int,
    shared_observations: dict[int, Observation],
) -> Observation:
    """Read `batch[index]`. Agents without normalisation statistics reuse it through `shared_observations`."""
    episode, steps = batch[index]
    if load_cached_normaliser(store, agent_id):
        return create_observation_reader(store, agent_id, episode)(steps)
    if index not in shared_observations:
        shared_observations[index] = create_observation_reader(store, agent_id, episode)(steps)
    return shared_observations[index]


def _run_policy(
    store: Store,
    agent_id: str,
    chunks: list[EpisodeChunk],
    chunk_observations: list[Observation],
    hidden_states: dict[str, object],
    trust: bool,
) -> list[PolicyOutputs]:
    """Return the agent's outputs for each chunk.

    A recurrent policy runs one step at a time. `hidden_states[agent_id]` carries its state between batches.
    """
    network, spec = load_cached_network(store, agent_id, trust), store.read_agent_spec(agent_id)
    observations = dict(concatenate_outputs(chunk_observations)) if len(chunks) > 1 else chunk_observations[0]
    masks = (
        np.concatenate([episode.read_signals(steps)[ACTION_MASK] for episode, steps in chunks])
        if spec.uses_action_masks
        else None
    )

    def evaluate_rows(rows: slice, hidden_state: object = None) -> PolicyOutputs:
        with wrap_load_errors(f"the agent {agent_id}"):
            inputs = {key: part[rows] for key, part in observations.items()}
            output = network.act(inputs, hidden_state, None, None if masks is None else masks[rows])
        hidden_states[agent_id] = output.hidden_state
        signals = {name: output.signals[name] for name in CACHED_SIGNALS if name in output.signals}
        return {GREEDY_ACTION: output.actions} | signals

    episode_starts = [
        mask[steps]
        for episode, steps in chunks
        if (mask := compute_episode_start_mask(spec, episode)) is not None
    ]
    if episode_starts:
        outputs = concatenate_outputs(
            [
                evaluate_rows(slice(row, row + 1), None if is_start else hidden_states[agent_id])
                for row, is_start in enumerate(np.concatenate(episode_starts))
            ]
        )
    else:
        outputs = evaluate_rows(slice(None))
    chunk_ends = np.cumsum([len(steps) for _, steps in chunks])
    return [
        {name: values[end - len(steps) : end] for name, values in outputs.items()}
        for (_, steps), end in zip(chunks, chunk_ends, strict=True)
    ]
