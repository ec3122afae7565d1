"""COACH (MacGlashan et al., 2017): a policy gradient in which the trainer's feedback is the advantage."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.feedback.linear_learner import CreditedStep, LinearLearner, StateFeatures

# Converts preferences to logits, so that a margin of ½ in the base agent's prior is a logit gap of 4.
LOGIT_SCALE = 8
# Logits are clipped to this far below their maximum, because a saturated softmax has a vanishing gradient.
MAX_LOGIT_GAP = 4


class Coach(LinearLearner):
    """COACH with a linear softmax policy: θ ← θ + α·f·e, for feedback f and eligibility trace e."""

    def compute_preferences(self, state: StateFeatures) -> Array:
        """Return π(a | s) for each action. `state` may hold a batch."""
        logits = LOGIT_SCALE * state.prior + state.features @ self.weights.T
        exponentials = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -MAX_LOGIT_GAP))
        return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))

    def select_action(self, state: StateFeatures) -> int:
        cdf = self.compute_preferences(state).cumsum()
        return int(np.searchsorted(cdf[:-1], self._rng.random(), "right"))

    def compute_update(self, feedback: float, steps: Sequence[CreditedStep]) -> Array:
        """Return α·f·Σ cₜ ∇log π(aₜ | sₜ), where each step's credit cₜ is its weight in the trace."""
        states, actions, credits = zip(*steps, strict=True)
        batch = StateFeatures(*map(np.array, zip(*states, strict=True)))
        logit_gradients = np.eye(len(self.weights))[[*actions]] - self.compute_preferences(batch)
        return np.asarray(self._learning_rate * feedback * (logit_gradients.T * credits) @ batch.features)

    def get_head_weights(self) -> Array:
        return self.weights / LOGIT_SCALE
