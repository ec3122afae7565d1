"""A simulated trainer whose feedback comes from an oracle, and an exploration policy for sampling states."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from rlvisitor.analysis.core.agent_protocol import Agent, PolicyOutput
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.embedding.activations import preprocess_states
from rlvisitor.analysis.envs.gridworld import is_optimal_move
from rlvisitor.analysis.envs.normaliser import Normaliser

EXPLORATION_EPSILON = 0.2

Oracle = Callable[[Observation, int, int], bool]
"""Maps an unnormalised state, its time step and an action index to whether the action is correct."""


def is_shortest_path_action(state: Observation, t: int, action: int) -> bool:
    """Return whether `action` is optimal in the gridworld. This function is an `Oracle`."""
    return is_optimal_move(int(state[DEFAULT_OBSERVATION_KEY]), action)


class AgentOracle:
    """An `Oracle` that accepts only the deterministic action of `agent`.

    It applies that agent's normalisation and frame stack and keeps its hidden state, so it must be called
    on every step of an episode, in order.
    """

    def __init__(self, agent: Agent, spec: AgentSpec, normaliser: Normaliser | None) -> None:
        self._agent = agent
        self._action_start = spec.action.start
        self._preprocess = partial(preprocess_states, spec, normaliser, self._stack_states)
        self._states: deque[Observation] = deque(maxlen=max(part.stack for part in spec.observation))
        self._hidden_state: object = None

    def __call__(self, state: Observation, t: int, action: int) -> bool:
        is_first = t == 0
        if is_first:
            self._states.clear()
            self._hidden_state = None
        self._states.append(state)
        observations = self._preprocess(np.array([len(self._states) - 1]))
        if fast_path := getattr(self._agent, "fast_path", None):
            actions, _ = fast_path.select_action(observations, None, is_first)
        else:
            output = self._agent.act(observations, self._hidden_state)
            actions, self._hidden_state = output.actions, output.hidden_state
        return bool(actions[0] - self._action_start == action)

    def _stack_states(self, indices: Array) -> Observation:
        return {key: np.stack([self._states[index][key] for index in indices]) for key in self._states[0]}


class SimulatedTrainer:
    """A trainer that gives feedback of 1 for actions that `oracle` accepts, and −1 for all others.

    Args:
        oracle: Decides whether an action is correct.
        delay_steps: The number of steps between an action and its feedback.
        frequency: The probability that a step receives feedback.
        error_rate: The probability that the sign of a feedback event is flipped.
        seed: The seed of the trainer's random number generator.
    """

    def __init__(
        self, oracle: Oracle, delay_steps: int, frequency: float, error_rate: float, seed: int
    ) -> None:
        self._oracle = oracle
        self._frequency = frequency
        self._error_rate = error_rate
        self._pending_feedback = deque([0] * delay_steps)
        self._rng = np.random.default_rng([seed, 5])

    def get_feedback(self, state: Observation, t: int, action: int) -> int:
        """Observe one step, and return the feedback that is now due: 1, −1, or 0 for none."""
        gives_feedback, is_flipped = self._rng.random(2) < (self._frequency, self._error_rate)
        # The oracle is stateful, so it is called even on steps without feedback.
        value = 1 if self._oracle(state, t, action) != is_flipped else -1
        self._pending_feedback.append(value if gives_feedback else 0)
        return self._pending_feedback.popleft()


class ExplorationPolicy:
    """A policy for sampling the state space: ε-greedy around `agent`, or uniformly random without one."""

    def __init__(self, action_spec: ActionSpec, agent: Agent | None, seed: int) -> None:
        self._action_spec = action_spec
        self._agent = agent
        self._rng = np.random.default_rng([seed, 6])

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        if self._agent and self._rng.random() > EXPLORATION_EPSILON:
            return self._agent.act(observations, hidden_state)
        actions = self._action_spec.start + self._rng.integers(len(self._action_spec.names), size=1)
        return PolicyOutput(actions, {}, hidden_state)
