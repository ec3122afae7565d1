"""Algorithmic teaching: demonstrations of the objective of the terrain rover or of a recorded agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, select_common_condition
from rlvisitor.analysis.core.columns import COMPONENT_PREFIX
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.analysis.envs.terrain import TERRAIN_TYPES
from rlvisitor.analysis.summaries.algorithmic_teaching import (
    CandidatePool,
    LearnerModel,
    select_demonstrations,
)
from rlvisitor.analysis.summaries.terrain_candidates import GRID_COUNT, STRATEGY_NAMES, build_terrain_pool
from rlvisitor.app.workflows.common.state_vectors import StateVectorReader
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

DEFAULT_WEIGHTS = (0.5, -0.5, -1.0)
MAX_SEEDS = 200
TRAJECTORY_POINTS = 50
STRATEGY_COUNT = 3


def _validate_non_zero(weights: tuple[float, ...]) -> tuple[float, ...]:
    if not any(weights):
        raise ValueError("at least one weight must be non-zero")
    return weights


Weight = Annotated[float, Field(ge=-1000, le=1000)]


class DemonstrationOptions(LearnerModel):
    count: int = Field(10, ge=1, le=50)
    """The maximum number of demonstrations."""
    weights: Annotated[tuple[Weight, Weight, Weight], AfterValidator(_validate_non_zero)] = DEFAULT_WEIGHTS
    """The rover's reward for a step on grass, mud and water."""
    condition: str | None = None
    """The condition of a recorded agent's episodes. By default its default condition."""


class Demonstration(FrozenModel):
    seed: int
    episode: str | None
    """None for a rover demonstration that has not been recorded."""
    strategy: str
    belief: float
    """The learner's belief in the true objective, after this demonstration and the earlier ones."""
    by_chance: float
    """The mean of `belief` after the same number of random demonstrations."""
    beliefs: tuple[float, ...]
    """The belief in each candidate objective."""
    route: tuple[int, ...] = Field((), exclude=True)
    """The rover's row in each column. Empty for a recorded agent."""


@dataclass(frozen=True)
class Demonstrations:
    candidates: list[str]
    """The titles of the candidate objectives, the true one first."""
    demonstrations: list[Demonstration]
    caveat: str = ""
    """Names the candidates that were recorded in another condition than the agent."""


class _TeachingProblem(NamedTuple):
    """A candidate pool, with the seeds of its start states and the names of its candidates and strategies."""

    pool: CandidatePool
    seeds: Sequence[int]
    candidate_titles: list[str]
    strategy_names: Sequence[str]
    episode_ids_by_seed: dict[int, str]
    """The recorded episodes of the true objective."""
    caveat: str = ""


def find_demonstrations(
    store: Store, catalog: Catalog, agent_id: str | None, options: DemonstrationOptions
) -> Demonstrations:
    """Select the demonstrations that best reveal the objective of `agent_id`, or of the rover if it is None.

    Raises:
        VisitorError: If the agent has no reward components, shares no seed with another agent, or cannot be
            distinguished from the others by the reward distance.
    """
    problem = (
        _build_recorded_problem(store, catalog, agent_id, options)
        if agent_id
        else _build_rover_problem(catalog, options)
    )
    pool = problem.pool
    sequence = select_demonstrations(pool, options, options.count)
    demonstrations = [
        Demonstration(
            seed=problem.seeds[start_state],
            episode=problem.episode_ids_by_seed.get(problem.seeds[start_state]),
            strategy=problem.strategy_names[pool.strategies[start_state, 0]],
            belief=beliefs[0],
            by_chance=random_belief,
            beliefs=beliefs.tolist(),
            route=() if agent_id else pool.trajectories[start_state, 0, :, 0].tolist(),
        )
        for start_state, beliefs, random_belief in zip(
            sequence.start_states, sequence.beliefs[1:], sequence.random_beliefs[1:], strict=True
        )
    ]
    return Demonstrations(problem.candidate_titles, demonstrations, problem.caveat)


def record_rover_demonstrations(store: Store, catalog: Catalog, options: DemonstrationOptions) -> None:
    """Record the rover's selected demonstrations that are not in the workspace yet."""
    from rlvisitor.analysis.envs.terrain_env import Terrain
    from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
    from rlvisitor.app.workflows.recording.in_process import LivePolicyOptions, record_live_policy
    from rlvisitor.app.workflows.recording.options import RecordOptions

    env = Terrain(options.weights)
    for demonstration in find_demonstrations(store, catalog, None, options).demonstrations:
        if demonstration.episode is None:
            record_live_policy(
                store,
                env.predict_optimal_action,
                env,
                LoadOptions(name=_format_rover_name(options)),
                LivePolicyOptions(discount=1),
                RecordOptions(episodes=1, seed=demonstration.seed),
                ignore_progress,
            )


def _build_rover_problem(catalog: Catalog, options: DemonstrationOptions) -> _TeachingProblem:
    pool, run_name = build_terrain_pool(options.weights), _format_rover_name(options)
    rover = next((agent for agent in catalog.agents if agent.run_key == run_name), None)
    return _TeachingProblem(
        pool=pool,
        seeds=range(GRID_COUNT),
        candidate_titles=[_format_weights(weights.round(2)) for weights in pool.weights],
        strategy_names=STRATEGY_NAMES,
        episode_ids_by_seed=_index_episodes_by_seed(rover) if rover else {},
    )


def _build_recorded_problem(
    store: Store, catalog: Catalog, agent_id: str, options: DemonstrationOptions
) -> _TeachingProblem:
    """Use the agents of the environment as the candidates, each in the agent's condition if it has that.

    Each agent's reward weights are the least-squares fit of its recorded rewards to their components.
    """
    agent, distance = (
        catalog.get_agent(agent_id).select_condition(options.condition),
        options.effective_distance,
    )
    component_names = [*_read_components(store.open_episode(agent.episodes[0].id))] if agent.episodes else []
    if not component_names or not agent.returns:
        raise VisitorError(f"{agent.title} has no reward components: numbers in `info` named reward_NAME.")
    agents = select_common_condition(catalog.get_agent_environment(agent_id).agents, agent.default_group.name)
    candidates, shared_seeds = _select_candidates(agent, agents)
    seeds = sorted(shared_seeds)[:MAX_SEEDS]
    max_length = max(
        info.length for candidate in candidates for info in candidate.episodes if info.seed in shared_seeds
    )
    time_points = np.linspace(0, max_length, min(TRAJECTORY_POINTS, max_length + 1)).astype(np.intp)
    state_reader = StateVectorReader(store, agent)
    weights, feature_sums, trajectories = [], [], []
    for episode_ids in map(_index_episodes_by_seed, candidates):
        features, rewards, candidate_trajectories = [], [], []
        for seed in seeds:
            episode = store.open_episode(episode_ids[seed])
            components, zeros = _read_components(episode), np.zeros(len(episode))
            features.append(np.column_stack([components.get(name, zeros) for name in component_names]))
            rewards.append(np.nan_to_num(episode.rewards, posinf=0, neginf=0))
            steps = np.minimum(time_points, len(episode))
            # States are slow to read, and only the Euclidean distance uses them.
            candidate_trajectories.append(
                state_reader.read_steps(episode.info.id, steps) if distance == "euclidean" else steps[:, None]
            )
        weights.append(np.linalg.lstsq(np.vstack(features).astype(np.float64), np.concatenate(rewards))[0])
        feature_sums.append([values.sum(axis=0, dtype=np.float64) for values in features])
        trajectories.append(candidate_trajectories)
    directions = np.array(weights) / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)
    if distance == "reward" and np.allclose(directions, directions[0], atol=1e-3):
        raise VisitorError(
            "These agents were all recorded under the same reward, so the reward distance cannot distinguish "
            "them. Use an approximate learner with the Euclidean or strategy distance."
        )
    sums_by_seed = np.swapaxes(feature_sums, 0, 1)
    strategies = _cluster_strategies(sums_by_seed)
    return _TeachingProblem(
        pool=CandidatePool(directions, sums_by_seed, np.swapaxes(trajectories, 0, 1), strategies),
        seeds=seeds,
        candidate_titles=[candidate.title for candidate in candidates],
        strategy_names=[f"strategy {index + 1}" for index in range(STRATEGY_COUNT)],
        episode_ids_by_seed=_index_episodes_by_seed(agent),
        caveat=_describe_condition_differences(candidates),
    )


def _describe_condition_differences(candidates: Sequence[AgentEntry]) -> str:
    """Name the candidates whose condition is not that of the first, or return "" if there are none."""
    titles = build_condition_titles(candidate.default_group.condition for candidate in candidates)
    first, *others = candidates
    differences = [
        f"{other.title} ({titles[other.default_group.name]})"
        for other in others
        if other.default_group.name != first.default_group.name
    ]
    if not differences:
        return ""
    return (
        f"This compares across conditions: {first.title} ({titles[first.default_group.name]}) "
        f"against {', '.join(differences)}."
    )


def _select_candidates(agent: AgentEntry, agents: Sequence[AgentEntry]) -> tuple[list[AgentEntry], set[int]]:
    """Return `agent`, a greedy subset of `agents` that all share seeds with it, and those seeds."""
    candidates, shared_seeds = [agent], set(_index_episodes_by_seed(agent))
    for other in agents:
        common_seeds = shared_seeds & _index_episodes_by_seed(other).keys()
        if other.id != agent.id and other.returns and common_seeds:
            candidates.append(other)
            shared_seeds = common_seeds
    if len(candidates) < 2:
        raise VisitorError(f"No other agent shares a seed with {agent.title}. Record one on the same seeds.")
    return candidates, shared_seeds


def _cluster_strategies(feature_sums: Array) -> Array:
    """Cluster sums of shape (seeds, candidates, components) by k-means into labels of the first two axes."""
    from sklearn.cluster import KMeans

    points = feature_sums.reshape(-1, feature_sums.shape[-1])
    cluster_count = min(STRATEGY_COUNT, len(np.unique(points, axis=0)))
    labels: Array = KMeans(cluster_count, n_init=3, random_state=0).fit_predict(points)
    return labels.reshape(feature_sums.shape[:2])


def _format_weights(weights: Array) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return ", ".join(f"{name} {weight + 0:.15g}" for name, weight in zip(TERRAIN_TYPES, weights, strict=True))


def _format_rover_name(options: DemonstrationOptions) -> str:
    """Return the run name of the rover. Recorded demonstrations are found by it, so it must not change."""
    return f"Rover ({_format_weights(np.array(options.weights))})"


def _index_episodes_by_seed(agent: AgentEntry) -> dict[int, str]:
    return {info.seed: info.id for info in agent.default_group.episodes if info.seed is not None}


def _read_components(episode: Episode) -> dict[str, Array]:
    return {
        key: np.nan_to_num(values)
        for key, values in episode.scalars.items()
        if key.startswith(COMPONENT_PREFIX)
    }
