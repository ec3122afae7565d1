"""An agent that learns while it acts, with a buffer of recent steps to which delayed feedback is credited."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from rlvisitor.analysis.agents.network import to_tensors
from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation, add_batch_axis
from rlvisitor.analysis.feedback.agent import FeatureExtractor
from rlvisitor.analysis.feedback.credit import UniformDelay, apply_eligibility_trace, compute_credits
from rlvisitor.analysis.feedback.features import FeatureMap
from rlvisitor.analysis.feedback.linear_learner import CreditedStep, LinearLearner, StateFeatures

BUFFER_SIZE = 2000
MIN_CREDIT = 1e-3


class BufferedStep(NamedTuple):
    """A recent step that can still receive credit."""

    episode: int
    t: int
    state: StateFeatures
    action: int
    """The action's index, counted from 0."""


class DisplayInterval(NamedTuple):
    """The interval in which a step's outcome was displayed, as times elapsed until a feedback event."""

    step: int
    time_since_start: float
    time_since_end: float


class OnlineLearner:
    """An `Agent` that wraps a `LinearLearner`. Its steps are indexed from 0, across episodes.

    Attributes:
        forced_actions: Action indices to take instead of the learner's, when a journal is replayed.
    """

    def __init__(
        self, extractor: FeatureExtractor, feature_map: FeatureMap, learner: LinearLearner, trace_decay: float
    ) -> None:
        self.learner = learner
        self.step_count = self.episode = self._t = 0
        self.forced_actions: deque[int] = deque()
        self._extractor = extractor
        self._feature_map = feature_map
        self._trace_decay = trace_decay
        self._buffer: deque[BufferedStep] = deque(maxlen=BUFFER_SIZE)
        self._hidden_state: object = None

    def extract_features(
        self, observations: Observation, hidden_state: object = None
    ) -> tuple[list[StateFeatures], object]:
        """Return the features of each observation in the batch, and the base agent's next hidden state."""
        with torch.inference_mode():
            batch = self._extractor(to_tensors(observations), hidden_state)
            features = self._feature_map(batch.features).double().numpy()
        states = [*map(StateFeatures, features, batch.prior.numpy(), strict=True)]
        return states, batch.base_output.hidden_state if batch.base_output else None

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        [state], self._hidden_state = self.extract_features(observations, hidden_state)
        # Also during a replay, so that the learner's random stream advances as it did originally.
        selected_action = self.learner.select_action(state)
        action = self.forced_actions.popleft() if self.forced_actions else selected_action
        self.learner.on_action(state, action)
        self._buffer.append(BufferedStep(self.episode, self._t, state, action))
        self.step_count += 1
        self._t += 1
        actions = np.array([action + self._extractor.spec.action.start])
        return PolicyOutput(actions, hidden_state=self._hidden_state)

    def end_episode(self, final_observation: Observation | None) -> None:
        """End the current episode. `final_observation` is None if it terminated, and set if truncated."""
        final_state = None
        if final_observation:
            [final_state], _ = self.extract_features(add_batch_axis(final_observation), self._hidden_state)
        self.learner.on_episode_end(final_state)
        self.episode += 1
        self._t = 0

    def skip_to(self, episode: int, step_count: int) -> None:
        """Continue at the start of `episode` with `step_count` steps taken, and clear the buffer."""
        self.episode, self.step_count, self._t = episode, step_count, 0
        self._buffer.clear()

    def get_step(self, step_index: int) -> BufferedStep | None:
        """Return the step at `step_index`, or None if it has left the buffer or has not been taken."""
        age = self.step_count - step_index
        return self._buffer[-age] if 0 < age <= len(self._buffer) else None

    def assign_credit(self, intervals: Iterable[DisplayInterval], delay: UniformDelay) -> dict[int, float]:
        """Return the credit of one feedback event by step index, omitting credits below `MIN_CREDIT`.

        Credit follows from the display `intervals` and `delay`. If the method has an eligibility trace
        (COACH), it also extends to earlier steps of the same episode.
        """
        buffered_intervals = [interval for interval in intervals if self.get_step(interval.step)]
        if not buffered_intervals:
            return {}
        step_indices, time_since_start, time_since_end = map(np.array, zip(*buffered_intervals, strict=True))
        lookback_steps = int(np.log(MIN_CREDIT) / np.log(self._trace_decay)) if self._trace_decay else 0
        first_index = max(step_indices.min() - lookback_steps, self.step_count - len(self._buffer))
        credits = np.bincount(
            step_indices - first_index, compute_credits(time_since_start, time_since_end, delay)
        )
        if self._trace_decay:
            episodes = [
                self._buffer[first_index + offset - self.step_count].episode for offset in range(len(credits))
            ]
            credits = apply_eligibility_trace(credits, np.array(episodes), self._trace_decay)
        return {
            int(first_index + offset): round(float(credits[offset]), 4)
            for offset in np.flatnonzero(credits >= MIN_CREDIT)
        }

    def apply_feedback(self, feedback: float, credits: Mapping[int, float]) -> Array | float:
        """Update the learner with `feedback` and `credits` by step index, and return the weight increment."""
        steps = [
            CreditedStep(step.state, step.action, credit)
            for step_index, credit in credits.items()
            if (step := self.get_step(step_index))
        ]
        update = self.learner.compute_update(feedback, steps) if steps else 0.0
        self.learner.weights += update
        return update
