"""The mapping from how an episode ended to its outcome."""

import math
from typing import NamedTuple

from rlvisitor.analysis.core.success.outcome import Outcome


class EndingRule(NamedTuple):
    """What termination and truncation mean in one environment."""

    termination: Outcome = "unknown"
    """The outcome of a termination whose final reward is between the thresholds."""
    truncation: Outcome = "unknown"
    """The outcome of reaching the environment's time limit."""
    bonus_threshold: float = math.inf
    """A termination with a higher final reward is a success."""
    penalty_threshold: float = -math.inf
    """A termination with a lower final reward is a failure."""

    @property
    def uses_final_reward(self) -> bool:
        return self.bonus_threshold < math.inf or self.penalty_threshold > -math.inf

    def judge_termination(self, final_reward: float | None) -> Outcome:
        if final_reward is None:
            return "unknown" if self.uses_final_reward else self.termination
        if final_reward > self.bonus_threshold:
            return "success"
        return "failure" if final_reward < self.penalty_threshold else self.termination


NO_RULE = EndingRule()
SURVIVAL_RULE = EndingRule(termination="failure", truncation="success")
GOAL_RULE = EndingRule(termination="success", truncation="timeout")


def make_bonus_rule(threshold: float) -> EndingRule:
    """Return the rule of a goal task where only a final reward above `threshold` marks the goal."""
    return EndingRule(termination="failure", truncation="timeout", bonus_threshold=threshold)
