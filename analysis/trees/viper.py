"""VIPER (Bastani et al., 2018): DAgger for a tree, with states weighted by how much their action matters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent, PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation, add_batch_axis
from rlvisitor.analysis.core.episode import PROBABILITIES, Q_VALUES
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.analysis.trees.agent import TreeAgent
from rlvisitor.analysis.trees.tree import Tree

MAX_DATASET_SIZE = 200_000


class ImitationDataset(NamedTuple):
    """States with the teacher's actions and sample weights, one row per state."""

    features: Array
    actions: Array
    weights: Array


@dataclass
class DaggerCollector:
    """The sink of one episode, which collects its states for the teacher to label.

    With a `student`, it is also the episode's agent: it passes the unprocessed state to that tree.
    """

    parts: tuple[ObservationPart, ...]
    student: TreeAgent | None = None
    observations: list[Observation] = field(default_factory=list)
    """The teacher's inputs, normalised and stacked."""
    states: list[Observation] = field(default_factory=list)
    """The student's inputs: one frame, without normalisation."""
    episode_return: float = 0.0

    def observe(
        self, observation: Observation, frame: Array | None = None, state: Observation | None = None
    ) -> None:
        self.observations.append(observation)
        last_frames = {part.key: part.get_last_frame(observation[part.key]) for part in self.parts}
        self.states.append(last_frames | (state or {}))

    def step(self, action: Array | int, reward: float, signals: Mapping[str, Array | float]) -> None:
        self.episode_return += reward

    def backfill_signals(self, signals: Mapping[str, Array]) -> None: ...

    def act(self, observations: Observation, *_args: object) -> PolicyOutput:
        assert self.student is not None
        return self.student.act(add_batch_axis(self.states[-1]))

    def build_dataset(
        self, teacher: Agent, is_recurrent: bool, get_features: Callable[[Observation], Array]
    ) -> ImitationDataset:
        """Label each state with the teacher's greedy action, weighted by its Q-value or logit range."""
        observations = self.observations[:-1]
        batches = [[observation] for observation in observations] if is_recurrent else [observations]
        outputs, hidden_state = [], None
        for batch in batches:
            outputs.append(teacher.act(_stack_observations(batch), hidden_state))
            hidden_state = outputs[-1].hidden_state
        actions = np.concatenate([output.actions for output in outputs])
        weights = np.ones(len(actions))
        for signal, measure in ((Q_VALUES, "q-range"), (PROBABILITIES, "logit-range")):
            if signal in outputs[0].signals and actions.ndim == 1:
                weights = np.concatenate([MEASURES[measure].compute(output.signals) for output in outputs])
        features = get_features(_stack_observations(self.states[:-1]))
        return ImitationDataset(features, actions.reshape(len(actions), -1), weights)


def fit_student_tree(datasets: list[ImitationDataset], action_spec: ActionSpec, max_leaves: int) -> Tree:
    """Fit a tree to the last `MAX_DATASET_SIZE` states of `datasets`.

    Sample weights replace the paper's resampling, to which they are equal in expectation.
    """
    features, actions, weights = (
        np.concatenate(arrays)[-MAX_DATASET_SIZE:] for arrays in zip(*datasets, strict=True)
    )
    weights = weights + 1e-3 * (weights.mean() or 1)
    if action_spec.kind == "continuous":
        tree = Tree.fit(features, actions, max_leaves, weights)
        return tree.simplify(features, action_spec.low, action_spec.high)
    unique_actions, labels = np.unique(actions, axis=0, return_inverse=True)
    tree = Tree.fit(features, np.eye(len(unique_actions))[labels.ravel()], max_leaves, weights)
    return tree.map_values(lambda frequencies: unique_actions[frequencies.argmax(axis=1)]).simplify(features)


def _stack_observations(observations: list[Observation]) -> Observation:
    return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
