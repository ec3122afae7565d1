"""The base class of the feedback learners, each of which trains one linear layer on fixed features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array


class StateFeatures(NamedTuple):
    """One state, as a learner receives it."""

    features: Array
    prior: Array
    """The base agent's preference for each action, in [−½, 0]. Zeros without a base agent."""


class CreditedStep(NamedTuple):
    """A state-action pair and the credit that it receives from one feedback event."""

    state: StateFeatures
    action: int
    credit: float


class LinearLearner(ABC):
    """A learner whose `weights`, of shape (actions, features), are trained on feedback.

    The `on_*` hooks do nothing by default. A learner that also uses the environment's reward overrides them.
    """

    def __init__(self, feature_count: int, action_count: int, learning_rate: float, seed: int) -> None:
        self.weights = np.zeros((action_count, feature_count))
        self._learning_rate = learning_rate
        self._rng = np.random.default_rng([seed, 2])

    @abstractmethod
    def compute_preferences(self, state: StateFeatures) -> Array:
        """Return the preference for each action in `state`."""

    @abstractmethod
    def select_action(self, state: StateFeatures) -> int:
        """Return the index of the action to take in `state`."""

    @abstractmethod
    def compute_update(self, feedback: float, steps: Sequence[CreditedStep]) -> Array:
        """Return the increment to `weights` for one feedback event that is credited to `steps`."""

    @abstractmethod
    def get_head_weights(self) -> Array:
        """Return the weights of a `FeedbackAgent` head, whose output is added to the prior."""

    def on_action(self, state: StateFeatures, action: int) -> None:  # noqa: B027
        """Observe the action taken in `state`, before the environment steps."""

    def on_reward(self, reward: float) -> None:  # noqa: B027
        """Observe the environment's reward for the last action."""

    def on_episode_end(self, final_state: StateFeatures | None) -> None:  # noqa: B027
        """Observe the end of an episode. `final_state` is None if it terminated, and set if truncated."""
