"""An agent that wraps a Python callable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import ENTROPY, INFO_PREFIX, VALUE, VECTOR_SIGNALS
from rlvisitor.analysis.core.errors import VisitorError


class FunctionAgent:
    """An agent that calls `policy(observation)` on one raw observation at a time.

    Args:
        policy: Returns an action, or a tuple that starts with the action. If the tuple's last item is a dict,
            it holds signals. Other items are ignored.
        restore_observation: Converts a stored observation back to the environment's format.
        action_shape: The shape of the action space.
    """

    def __init__(
        self,
        policy: Callable[[Any], Any],
        restore_observation: Callable[[Observation], Any],
        action_shape: tuple[int, ...],
    ) -> None:
        self._action_shape = action_shape
        self._policy = policy
        self._restore_observation = restore_observation

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        rows = zip(*observations.values(), strict=True)
        raw_observations = (
            self._restore_observation(dict(zip(observations, row, strict=True))) for row in rows
        )
        actions, signals = zip(*map(self._call_policy, raw_observations), strict=True)
        return PolicyOutput(
            np.array(actions), {name: np.array([row[name] for row in signals]) for name in signals[0]}
        )

    def _call_policy(self, observation: Any) -> tuple[Array, dict[str, Array]]:
        result = self._policy(observation)
        # A tuple is the action itself only if it has one scalar per action dimension.
        is_action = (
            isinstance(result, tuple)
            and (len(result),) == self._action_shape
            and all(
                item is not None and not isinstance(item, dict | tuple) and np.size(_to_array(item)) == 1
                for item in result
            )
        )
        if isinstance(result, tuple) and not is_action:
            signals = result[-1] if isinstance(result[-1], dict) else {}
            return _to_array(result[0]).reshape(self._action_shape), validate_signals(signals)
        return _to_array(result).reshape(self._action_shape), {}


def validate_signals(raw_signals: Mapping[str, Any]) -> dict[str, Array]:
    """Convert user-supplied signals to float32 arrays.

    Known signals keep their names. Other scalars get `INFO_PREFIX`, like the entries of `info`.

    Raises:
        VisitorError: If a signal that is not in `VECTOR_SIGNALS` has more than one element.
    """
    signals: dict[str, Array] = {}
    for name, value in raw_signals.items():
        values = _to_array(value).astype(np.float32)
        if name in VECTOR_SIGNALS:
            signals[name] = values.ravel()
        elif values.size == 1:
            signals[name if name in (VALUE, ENTROPY) else INFO_PREFIX + name] = values.reshape(())
        else:
            raise VisitorError(
                f"The signal {name!r} must be a scalar, got shape {values.shape}. "
                f"Only these signals may be arrays: {', '.join(VECTOR_SIGNALS)}."
            )
    return signals


def _to_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
