"""The interface between an agent and the rollout loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from numpy.random import Generator

from rlvisitor.analysis.core.arrays import Array, Observation


@dataclass(frozen=True)
class PolicyOutput:
    """A policy's output for a batch, with one row per observation."""

    actions: Array
    signals: dict[str, Array] = field(default_factory=dict)
    """The signals that the policy computes, keyed by the names in `core.episode`. None is imputed."""
    hidden_state: object = None
    """A recurrent policy's hidden state, to be passed to the next `Agent.act` call."""


class FastInferencePath(Protocol):
    """Optional action-only inference that matches `Agent.act`. Signals are computed later, in batches."""

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        """Return the action for an episode's next observation, and the inputs for `compute_signals`."""

    def compute_signals(self, intermediates: Observation) -> dict[str, Array]:
        """Compute the signals of many steps from their concatenated `select_action` intermediates."""


class Agent(Protocol):
    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        """Select actions for a batch of observations.

        Args:
            observations: The observation parts, each with a leading batch axis.
            hidden_state: The previous `PolicyOutput.hidden_state`, or None at the start of an episode.
            rngs: One generator per row, to sample that row's action. None selects deterministic actions.
            masks: Action masks, which are true for the valid actions.
        """
