"""The record of a network that was evaluated on imported steps, and its agreement with their actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel

POLICY_ACTION = "policy_action"
POLICY_MISMATCH = "policy_mismatch"
# Starts the name of an imported column that would otherwise be read as a result of the attached network.
RECORDED_PREFIX = "recorded_"
# A continuous action matches if each dimension is within this fraction of its recorded range.
MATCH_TOLERANCE = 0.01
# Below 1, because another device's rounding changes the argmax at a near tie.
MIN_REPRODUCED_AGREEMENT = 0.999
ATTACH_HINT = (
    "Without its simulator, import its trajectories and run `rlvisitor attach` for values, attribution and "
    "policy diff."
)
NO_SIMULATOR_REASON = "The network is attached to imported steps, and the workspace has no simulator for it."


class Attachment(FrozenModel):
    """The origin of an agent's steps, which another program recorded."""

    data: str
    """The id of the imported agent whose episodes were copied. It may have been deleted since."""
    inputs: tuple[str, ...]
    """The keys of the imported observation parts that the network receives, in order."""
    steps: int
    agreement: float
    """The fraction of `steps` at which the deterministic action matches the recorded one."""
    action_error: float | None
    """For continuous actions, the mean absolute difference as a fraction of the recorded range."""

    @property
    def reproduces_actions(self) -> bool:
        return self.agreement >= MIN_REPRODUCED_AGREEMENT

    @property
    def percent_text(self) -> str:
        """`agreement`, rounded down, so that only a complete match reads as 100%."""
        return f"{int(self.agreement * 1000 + 1e-9) / 10:g}%"

    @property
    def text(self) -> str:
        """The agreement and its consequence, without a final full stop."""
        steps_text = format_count(self.steps, "step")
        text = f"Its action matches the recorded one at {self.percent_text} of {steps_text}"
        if self.action_error is not None:
            text += f" (mean error: {self.action_error:.2%} of the range)"
        if self.reproduces_actions:
            return f"{text}, so the data's returns and outcomes count as its own"
        return f"{text}, so the data's returns and outcomes are not its own, and it has none"


def compute_action_errors(actions: Array, recorded_actions: Array, ranges: Array | None) -> Array:
    """Return the error of each step and dimension, from 0 to 1. A NaN action has the error 1.

    Args:
        ranges: For continuous actions, the recorded range of each dimension. None for other actions.
    """
    actions, recorded_actions = (rows.reshape(len(rows), -1) for rows in (actions, recorded_actions))
    if ranges is None:
        return np.asarray(actions != recorded_actions, np.float32)
    return np.asarray(np.fmin(np.abs(actions - recorded_actions) / ranges.astype(np.float32), 1), np.float32)


@dataclass
class MatchTotals:
    """Running totals of `compute_action_errors`."""

    step_count: int = 0
    match_count: int = 0
    error_sum: float = 0.0

    def add_errors(self, errors: Array) -> Self:
        self.step_count += len(errors)
        self.match_count += int(np.count_nonzero(errors.max(axis=1) <= MATCH_TOLERANCE))
        self.error_sum += float(errors.sum(dtype=np.float64)) / errors.shape[1]
        return self

    @property
    def agreement(self) -> float:
        return self.match_count / self.step_count

    @property
    def mean_error(self) -> float:
        return self.error_sum / self.step_count
