"""TAMER (Knox and Stone, 2009): regress a model Ĥ(s, a) of the trainer's feedback, and act greedily on it."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.feedback.linear_learner import CreditedStep, LinearLearner, StateFeatures


class Tamer(LinearLearner):
    """TAMER with a linear model Ĥ(s, a) = prior(s, a) + w·φ(s, a)."""

    def compute_preferences(self, state: StateFeatures) -> Array:
        """Return Ĥ(s, a) for each action."""
        return np.asarray(state.prior + self.weights @ state.features)

    def select_action(self, state: StateFeatures) -> int:
        return self._select_greedy_action(self.compute_preferences(state))

    def compute_update(self, feedback: float, steps: Sequence[CreditedStep]) -> Array:
        """Return α(h − Σ cₜ prior(sₜ, aₜ) − w·x)x, where h is `feedback` and x = Σ cₜ φ(sₜ, aₜ)."""
        x, prior = np.zeros_like(self.weights), 0.0
        for state, action, credit in steps:
            x[action] += credit * state.features
            prior += credit * state.prior[action]
        return np.asarray(self._learning_rate * (feedback - prior - np.vdot(self.weights, x)) * x)

    def get_head_weights(self) -> Array:
        return self.weights

    def _select_greedy_action(self, action_values: Array) -> int:
        """Return the argmax of `action_values`, breaking ties at random."""
        best_actions = np.flatnonzero(action_values == action_values.max())
        return int(best_actions[self._rng.integers(len(best_actions)) if len(best_actions) > 1 else 0])
