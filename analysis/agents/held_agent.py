"""Callable policies, which work for as long as the process that recorded them holds them."""

from collections.abc import Sequence

from numpy.random import Generator

from rlvisitor.analysis.core.agent_protocol import Agent, PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.held_objects import load_held_object


class HeldAgent:
    """The agent that is held under `key`, with deterministic actions unless its own code samples them.

    It is looked up for each batch, because recording under the same name replaces it.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        load_held_object(key)

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        agent: Agent = load_held_object(self._key)
        return agent.act(observations, hidden_state, None, masks)
