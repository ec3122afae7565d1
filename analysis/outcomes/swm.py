"""SWM 1.3, the Simple Wildfire Model: a non-spatial domain with one fire per step."""

from types import MappingProxyType

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.outcomes.domain import CONSTANT, Columns, Domain, Parameter


class Swm(Domain):
    """The Simple Wildfire Model, with a logistic policy that suppresses a fire according to its heat."""

    name = "swm"
    actions = ("LET BURN", "SUPPRESS")
    rewards = (
        Parameter("income", 10, "each step"),
        Parameter("timber value", 1, "per unit of timber"),
        Parameter("mild suppression", -9, "per mild fire suppressed"),
        Parameter("severe suppression", -13, "per severe fire suppressed"),
        Parameter("severe burn", -40, "per unsuppressed severe fire"),
    )
    parameters = (
        Parameter(CONSTANT, 0, "constant", 20),
        Parameter("heat", 0, "per unit of the fire's heat", 20),
    )
    policies = MappingProxyType(
        {"coin-toss": (0, 0), "let-burn": (-20, 0), "suppress-all": (20, 0), "threshold": (-16, 20)}
    )
    start_draws = 3
    samples = True
    search_rollouts = 256
    lasting = ("vulnerability", "timber")
    passing = ("heat",)

    def start(self, luck: Array) -> Columns:
        vulnerability, timber, habitat = (0.2 + 0.6 * luck).T
        timers = {name: np.zeros(len(luck)) for name in ("since mild", "since severe")}
        return {"vulnerability": vulnerability, "timber": 10 * timber, "habitat": 10 * habitat, **timers}

    def observe(self, state: Columns, luck: Array) -> Columns:
        return {"heat": luck[:, 0]} | {name: state[name] for name in (*self.lasting, "habitat")}

    def step(self, state: Columns, luck: Array, actions: Array) -> tuple[Columns, Columns]:
        is_severe, is_suppressed = luck[:, 0] >= 1 - state["vulnerability"], actions == 1
        mild_burn, severe_burn = ~is_suppressed & ~is_severe, ~is_suppressed & is_severe
        since_mild, since_severe = (
            (state["since mild"] + 1) * ~mild_burn,
            (state["since severe"] + 1) * ~severe_burn,
        )
        habitat_violations = (since_mild > 15).astype(int) + ((since_severe < 10) | (since_severe > 40))
        next_state = {
            "vulnerability": (
                state["vulnerability"] + 0.01 * is_suppressed - 0.01 * mild_burn - 0.015 * severe_burn
            ).clip(0.02, 1),
            "timber": (state["timber"] + np.where(severe_burn, -5, 0.1)).clip(0, 10),
            "habitat": (state["habitat"] + np.where(habitat_violations, -0.2 * habitat_violations, 0.1)).clip(
                0, 10
            ),
            "since mild": since_mild,
            "since severe": since_severe,
        }
        return next_state, {
            "income": np.ones(len(luck)),
            "timber value": state["timber"],
            "mild suppression": is_suppressed & ~is_severe,
            "severe suppression": is_suppressed & is_severe,
            "severe burn": severe_burn,
        }
