"""TAMER combined with SARSA(λ) on the environment's reward."""

from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.feedback.linear_learner import StateFeatures
from rlvisitor.analysis.feedback.tamer import Tamer

Combination = Literal["shaping", "biasing", "sharing", "augmenting"]


class Sarsa:
    """Linear SARSA(λ) with accumulating traces."""

    LEARNING_RATE = 0.1
    DISCOUNT = 0.99
    TRACE_DECAY = 0.8
    EPSILON = 0.02

    def __init__(self, feature_count: int, action_count: int) -> None:
        self.weights = np.zeros((action_count, feature_count))
        self._trace = np.zeros_like(self.weights)

    def update_weights(self, features: Array, action: int, td_target: float) -> None:
        self._trace *= self.DISCOUNT * self.TRACE_DECAY
        self._trace[action] += features
        self.weights += self.LEARNING_RATE * (td_target - self.weights[action] @ features) * self._trace

    def reset_trace(self) -> None:
        self._trace[:] = 0


class TamerSarsa(Tamer):
    """A SARSA(λ) learner of the environment's reward, guided by TAMER's Ĥ with a decaying influence β.

    With β = 0, every `combination` is plain SARSA(λ):

    - "shaping" (reward shaping): the reward is r + βĤ.
    - "biasing" (action biasing): actions are selected by Q + βĤ.
    - "sharing" (control sharing): with probability β, Ĥ selects the action.
    - "augmenting" (Q augmentation): Q + βĤ is used both to select actions and in the TD target.
    """

    INFLUENCE_DECAY = 0.98
    """The factor on β after each episode."""

    def __init__(
        self,
        feature_count: int,
        action_count: int,
        learning_rate: float,
        seed: int,
        combination: Combination,
        influence: float,
    ) -> None:
        super().__init__(feature_count, action_count, learning_rate, seed)
        self.sarsa = Sarsa(feature_count, action_count)
        self.influence = influence
        self._combination = combination
        self._biases_actions = combination in ("biasing", "augmenting")
        self._augments_target = combination == "augmenting"
        # A separate stream, so that control sharing at β = 0 uses the same random numbers as plain SARSA.
        self._sharing_rng = np.random.default_rng([seed, 3])
        self._last_step: tuple[StateFeatures, int] | None = None
        self._last_reward = 0.0

    def select_action(self, state: StateFeatures) -> int:
        if self._combination == "sharing" and self._sharing_rng.random() < self.influence:
            return super().select_action(state)
        if self._rng.random() < Sarsa.EPSILON:
            return int(self._rng.integers(len(self.weights)))
        return self._select_greedy_action(self._compute_q_values(state, self._biases_actions))

    def on_action(self, state: StateFeatures, action: int) -> None:
        self._update_last_step(self._compute_q_values(state, self._augments_target)[action])
        self._last_step = state, action

    def on_reward(self, reward: float) -> None:
        assert self._last_step
        state, action = self._last_step
        if self._combination == "shaping":
            reward += self.influence * self.compute_preferences(state)[action]
        self._last_reward = reward

    def on_episode_end(self, final_state: StateFeatures | None) -> None:
        next_value = self._compute_q_values(final_state, self._augments_target).max() if final_state else 0.0
        self._update_last_step(next_value)
        self._last_step = None
        self.sarsa.reset_trace()
        self.influence *= self.INFLUENCE_DECAY

    def get_head_weights(self) -> Array:
        """Return the weights that select actions. Under control sharing, those that select more often."""
        if self._biases_actions:
            return np.asarray((self.sarsa.weights + self.influence * self.weights) / (1 + self.influence))
        return self.weights if self._combination == "sharing" and self.influence > 0.5 else self.sarsa.weights

    def _compute_q_values(self, state: StateFeatures, include_feedback: bool) -> Array:
        """Return Q for each action, plus βĤ if `include_feedback`."""
        q_values = state.prior + self.sarsa.weights @ state.features
        if include_feedback:
            q_values = q_values + self.influence * self.compute_preferences(state)
        return np.asarray(q_values)

    def _update_last_step(self, next_value: float) -> None:
        if self._last_step:
            state, action = self._last_step
            td_target = self._last_reward + Sarsa.DISCOUNT * next_value - state.prior[action]
            self.sarsa.update_weights(state.features, action, td_target)
