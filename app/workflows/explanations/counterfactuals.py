"""Counterfactuals: the smallest change to a state that changes the greedy action."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rlvisitor.analysis.agents.loaders import LOADER_MODULES
from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import ACTION_MASK, PREFERENCES, PROBABILITIES, Q_VALUES
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.common.state_vectors import StateVectorReader
from rlvisitor.app.workflows.common.validation import validate_has_episodes, validate_step, validate_suffix
from rlvisitor.app.workflows.explanations.image_counterfactuals import (
    find_image_counterfactual,
    has_generator,
    train_and_save_generator,
)
from rlvisitor.app.workflows.explanations.vector_counterfactuals import (
    FeatureChange,
    VectorCounterfactualSearch,
    flatten_observations,
)
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.store import Store

MAX_FEATURES = 512
MAX_PIXELS = 250_000
MAX_SAMPLE_SIZE = 10_000
MAX_NEIGHBOUR_CANDIDATES_PER_EPISODE = 1000
NOT_FOUND_MESSAGE = "None found: no candidate state has the target as its greedy action."


class StepRef(FrozenModel):
    episode: str
    t: int


@dataclass(frozen=True)
class Counterfactual:
    """The result of a search for a state near `step` whose greedy action is `target`, not `preferred`."""

    step: StepRef
    preferred: str
    target: str
    nearest: StepRef | None
    """The most similar recorded state whose greedy action is `target`."""
    changes: Sequence[FeatureChange] = ()
    """The changed features of a vector observation, largest first."""
    chose: str | None = None
    """The greedy action on `changed`."""
    reconstructed: str | None = None
    """The greedy action on the generator's reconstruction of an unchanged image."""
    reason: str = ""
    """Why there is no changed state, or "" if there is one."""
    original: Array | None = field(default=None, repr=False)
    """The network's input at `step`. The parts of a dict observation are concatenated."""
    changed: Array | None = field(default=None, repr=False)
    """The counterfactual, in the format of `original`."""

    @property
    def valid(self) -> bool:
        """Whether the change gives `target`, and the reconstruction of an image still gives `preferred`."""
        return self.chose == self.target and self.reconstructed in (None, self.preferred)

    @property
    def changed_share(self) -> float | None:
        """The fraction of the observation's values that differ."""
        return None if self.changed is None else float(np.mean(self.changed != self.original))

    @property
    def summary(self) -> str:
        if self.reason:
            return self.reason
        summary = f"On that state, the agent chose {self.chose}."
        if self.reconstructed not in (None, self.preferred):
            summary += f" It is not valid: on the unchanged reconstruction it chose {self.reconstructed}."
        return summary


def find_counterfactual(
    store: Store,
    agent: AgentEntry,
    step: StepRef,
    target: str | None,
    trust: bool = False,
    sharpen: bool = True,
) -> Counterfactual:
    """Search for a counterfactual of one recorded step.

    `target` is an action's name, by default the second-best action. With `sharpen`, the changed regions of an
    image get recorded pixels instead of generated ones.

    Raises:
        VisitorError: If the actions are not discrete, or `target` is unknown, masked or already greedy.
    """
    return _CounterfactualFinder(store, agent, trust, sharpen).find(step, target)


def sample_counterfactuals(
    store: Store,
    agent: AgentEntry,
    count: int,
    preferred: str | None = None,
    target: str | None = None,
    seed: int = 0,
    trust: bool = False,
    sharpen: bool = True,
    condition_name: str | None = None,
) -> list[Counterfactual]:
    """Search for counterfactuals of up to `count` random steps of one condition, by default the default one.

    `preferred` restricts the steps to those with that greedy action. Without `target`, each step gets a
    random other action as its target.
    """
    _validate_sample_options(agent, count, preferred, target)
    finder, rng = _CounterfactualFinder(store, agent, trust, sharpen), np.random.default_rng(seed)
    spec, target_masks = agent.spec.action, []
    selected_agent = agent.select_condition(condition_name)
    state_reader = StateVectorReader(store, selected_agent)
    for info in selected_agent.episodes:
        steps = np.arange(info.length)
        scores = finder.read_scores(store.open_episode(info.id), steps)
        greedy_actions, target_mask = scores.argmax(axis=1), scores > -np.inf
        target_mask[steps, greedy_actions] = False
        if preferred:
            target_mask[greedy_actions != spec.get_output_index(preferred)] = False
        if target:
            target_mask &= np.arange(target_mask.shape[1]) == spec.get_output_index(target)
        target_masks.append(target_mask)
    is_possible_target = np.concatenate(target_masks)
    rows = np.flatnonzero(is_possible_target.any(axis=1))
    counterfactuals = []
    for row in rng.choice(rows, min(count, len(rows)), replace=False):
        episode_id, t = state_reader.locate_row(row)
        target_index = rng.choice(np.flatnonzero(is_possible_target[row]))
        counterfactuals.append(finder.find(StepRef(episode=episode_id, t=t), spec.names[target_index]))
    return counterfactuals


def run_counterfactual_batch(
    store: Store,
    agent: AgentEntry,
    count: int,
    preferred: str | None,
    target: str | None,
    seed: int,
    sharpen: bool,
    output_path: Path | None,
    progress: Progress,
    trust: bool,
    condition_name: str | None = None,
) -> list[Counterfactual]:
    """Run `sample_counterfactuals`, after training a missing generator, and save to an optional .npz file.

    Training takes minutes, so all arguments are validated first.

    Raises:
        VisitorError: If an argument is invalid, or the search does not support the agent.
    """
    if error := get_search_error(agent):
        raise VisitorError(error)
    _validate_sample_options(agent, count, preferred, target)
    condition_name = agent.select_condition(condition_name).default_group.name
    if output_path:
        validate_suffix(output_path, ".npz")
    if is_generator_missing(store, agent):
        train_and_save_generator(store, agent, None, progress, trust)
    progress("Searching", 0.0)
    counterfactuals = sample_counterfactuals(
        store, agent, count, preferred, target, seed, trust, sharpen, condition_name
    )
    if output_path:
        _save_counterfactuals(counterfactuals, agent, output_path)
    return counterfactuals


def is_generator_missing(store: Store, agent: AgentEntry) -> bool:
    """Return whether the agent needs a generator for its counterfactuals, and has none."""
    return (
        agent.spec.has_image_observations
        and not get_search_error(agent)
        and not has_generator(store, agent.id)
    )


def train_agent_generator(
    store: Store, agent: AgentEntry, minutes: float | None, progress: Progress, trust: bool
) -> int:
    """Check that the agent can use a generator, then call `train_and_save_generator`."""
    _validate_agent(agent)
    if not agent.spec.has_image_observations:
        raise VisitorError(f"A generator needs image observations, and {agent.title} has none.")
    if error := get_search_error(agent):
        raise VisitorError(error)
    return train_and_save_generator(store, agent, minutes, progress, trust)


def get_search_error(agent: AgentEntry) -> str | None:
    """Return why the counterfactual search does not support `agent`, or None if it does."""
    spec = agent.spec
    if spec.kind not in LOADER_MODULES:
        return "The search needs the agent's network, and the workspace has only its episodes."
    if spec.recurrent:
        return "The search does not support a recurrent policy: its action also depends on the hidden state."
    if spec.has_image_observations:
        [part, *other_parts] = spec.observation
        if other_parts or len(part.shape) != 3 or np.prod(part.shape) > MAX_PIXELS:
            return f"The observation must be a single image or frame stack of at most {MAX_PIXELS:,} values."
        return None
    if any(part.kind != "vector" or part.stack > 1 for part in spec.observation):
        return "The search supports images and plain vectors, not discrete observations or stacked vectors."
    if (feature_count := sum(np.prod(part.shape) for part in spec.observation)) > MAX_FEATURES:
        return f"The observation must have at most {MAX_FEATURES} features, got {feature_count:,.0f}."
    return None


def _validate_sample_options(agent: AgentEntry, count: int, *action_names: str | None) -> None:
    if not 1 <= count <= MAX_SAMPLE_SIZE:
        raise VisitorError(f"`sample` must be between 1 and {MAX_SAMPLE_SIZE:,}, got {count:,}.")
    _validate_agent(agent)
    for name in filter(None, action_names):
        # Raises for an unknown name.
        agent.spec.action.get_output_index(name)


def _validate_agent(agent: AgentEntry) -> None:
    if agent.spec.action.kind != "discrete" or len(agent.spec.action.names) < 2:
        raise VisitorError("A counterfactual needs at least two discrete actions.")
    validate_has_episodes(agent)


def _save_counterfactuals(results: list[Counterfactual], agent: AgentEntry, output_path: Path) -> None:
    """Write an .npz file. Where the search failed, `counterfactual` holds the original observation."""
    spec = agent.spec.action
    observations = [result.original if result.changed is None else result.changed for result in results]
    with write_external_file(output_path) as temp_path, temp_path.open("wb") as file:
        np.savez_compressed(
            file,
            original=np.array([result.original for result in results]),
            counterfactual=np.array(observations),
            target=np.array([spec.names.index(result.target) + spec.start for result in results]),
            valid=np.array([result.valid for result in results]),
        )


class _CounterfactualFinder:
    """The search for one agent, with the data that several queries share."""

    def __init__(self, store: Store, agent: AgentEntry, trust: bool, sharpen: bool) -> None:
        _validate_agent(agent)
        self._store, self._agent, self._trust, self._sharpen = store, agent, trust, sharpen
        self._action_spec = agent.spec.action
        self.state_reader = StateVectorReader(store, agent)
        self._vector_search = VectorCounterfactualSearch(
            store, agent, self.state_reader.sampled_episodes, trust
        )
        self._candidate_cache: dict[tuple[str, int], tuple[Array, Array]] = {}

    def read_scores(self, episode: Episode, steps: Array) -> Array:
        """Return the recorded action scores, or else the one-hot recorded actions. Masked ones are -inf."""
        signals, spec = episode.read_signals(steps), self._action_spec
        one_hot = episode.read_actions(steps).reshape(-1, 1) - spec.start == np.arange(len(spec.names))
        names = (Q_VALUES, PREFERENCES, PROBABILITIES)
        scores = next((signals[name] for name in names if name in signals), one_hot)
        return np.where(signals.get(ACTION_MASK, True), scores, -np.inf)

    def find(self, step: StepRef, target: str | None) -> Counterfactual:
        episode, names = self._store.open_episode(step.episode), self._action_spec.names
        validate_step(episode, step.t)
        [scores] = self.read_scores(episode, np.array([step.t]))
        greedy_index, second_index = np.argsort(-scores, kind="stable")[:2]
        target_index = self._action_spec.get_output_index(target) if target else int(second_index)
        if scores[target_index] == -np.inf:
            raise VisitorError(f"The target {names[target_index]} is masked at this step.")
        if target_index == greedy_index:
            raise VisitorError(f"{names[target_index]} is already the greedy action. Choose another target.")
        neighbours = self._find_neighbours(step, target_index)
        result = Counterfactual(step, names[greedy_index], names[target_index], next(iter(neighbours), None))
        if error := get_search_error(self._agent):
            return replace(result, reason=error)
        if is_generator_missing(self._store, self._agent):
            return replace(result, reason="Changing an image needs a generator, trained once for this agent.")
        if self._agent.spec.has_image_observations:
            return self._search_image(result, episode, target_index, scores > -np.inf)
        return self._search_vector(result, episode, target_index, scores > -np.inf, neighbours)

    def _find_neighbours(self, step: StepRef, action: int) -> list[StepRef]:
        """Return each sampled episode's nearest state with the greedy `action`, nearest first."""
        query, neighbours = self.state_reader.read_steps(step.episode, np.array([step.t])), []
        for episode_id in dict.fromkeys(
            [step.episode, *(info.id for info in self.state_reader.sampled_episodes)]
        ):
            steps, features = self._get_neighbour_candidates(episode_id, action)
            if len(steps):
                distances = np.linalg.norm(features - query, axis=1)
                neighbours.append((distances.min(), StepRef(episode=episode_id, t=steps[distances.argmin()])))
        return [neighbour for _, neighbour in sorted(neighbours, key=lambda pair: pair[0])]

    def _get_neighbour_candidates(self, episode_id: str, action: int) -> tuple[Array, Array]:
        """Return a subsample of the episode's steps with the greedy `action`, and their state vectors."""
        if (episode_id, action) not in self._candidate_cache:
            episode = self._store.open_episode(episode_id)
            greedy_actions = self.read_scores(episode, np.arange(len(episode))).argmax(axis=1)
            steps = np.flatnonzero(greedy_actions == action)
            steps = steps[:: 1 + len(steps) // MAX_NEIGHBOUR_CANDIDATES_PER_EPISODE]
            features = self.state_reader.read_steps(episode_id, steps) if len(steps) else steps
            self._candidate_cache[episode_id, action] = steps, features
        return self._candidate_cache[episode_id, action]

    def _search_image(
        self, result: Counterfactual, episode: Episode, target_index: int, action_mask: Mask
    ) -> Counterfactual:
        [(key, [image])] = episode.read_observations(np.array([result.step.t])).items()
        changed, reconstruction = find_image_counterfactual(
            self._store, self._agent, image, target_index, action_mask, self._sharpen, self._trust
        )
        reconstruction_action = self._predict_action({key: reconstruction[None]}, action_mask)
        result = replace(result, original=image, reconstructed=reconstruction_action)
        if changed is None:
            return replace(result, reason=NOT_FOUND_MESSAGE)
        return replace(result, changed=changed, chose=self._predict_action({key: changed[None]}, action_mask))

    def _search_vector(
        self,
        result: Counterfactual,
        episode: Episode,
        target_index: int,
        action_mask: Mask,
        neighbours: list[StepRef],
    ) -> Counterfactual:
        observation = episode.read_observations(np.array([result.step.t]))
        result = replace(result, original=flatten_observations(observation)[0])
        if not self._vector_search.can_reproduce_observation(episode, result.step.t):
            return replace(result, reason="The workspace cannot convert this state to the network's input.")
        state, *reference_states = (
            self._store.open_episode(step.episode).read_states(np.array([step.t]))
            for step in (result.step, *neighbours)
        )
        solution = self._vector_search.find_counterfactual(state, target_index, action_mask, reference_states)
        if solution is None:
            return replace(result, reason=NOT_FOUND_MESSAGE)
        return replace(
            result,
            changes=solution.changes,
            changed=flatten_observations(solution.observation)[0],
            chose=self._predict_action(solution.observation, action_mask),
        )

    def _predict_action(self, observation: Observation, action_mask: Mask) -> str:
        network = load_cached_network(self._store, self._agent.id, self._trust)
        masks = action_mask[None] if self._agent.spec.uses_action_masks else None
        action = network.act(observation, masks=masks).actions.item()
        return self._action_spec.names[int(action) - self._action_spec.start]
