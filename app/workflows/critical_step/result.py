"""The result of a search for the critical step."""

import shlex

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.success.outcome import Outcome
from rlvisitor.app.workflows.comparison.what_if import MAX_VIDEO_STEPS, WhatIfRequest
from rlvisitor.app.workflows.critical_step.planning import FailureKind


class CurvePoint(FrozenModel):
    """The result of the interventions at one tested step."""

    t: int
    rescue_rate: float | None
    """The fraction of the actions that avoid the failure. None if the unchanged rollout avoids it too."""
    hold: int | None
    """The hold that `rescue_rate` is of: the longest with a rescue, if there is one."""


class CriticalStepResult(FrozenModel):
    """The last step found at which a forced action avoids a failure, and what was searched."""

    t: int | None
    """The critical step. If None, so are `action`, `action_name`, `hold`, `outcome` and `branch_length`."""
    action: int | tuple[float, ...] | None = None
    action_name: str | None = None
    hold: int | None = None
    outcome: Outcome | None = None
    """The outcome of the rescued branch. None if it was still running at the horizon."""
    branch_length: int | None = None
    curve: tuple[CurvePoint, ...]
    episode: str
    failure: FailureKind
    life: int | None
    first_step: int
    failure_step: int
    """The search covers `first_step` to `failure_step`."""
    horizon: int
    holds: tuple[int, ...]
    action_count: int
    rollout_count: int
    untested_step_count: int
    """The number of steps after `t`, or in the whole range if `t` is None, that were not tested."""

    @property
    def sentence(self) -> str:
        """A summary of the result, with the limits of the search."""
        event = f"the loss of life {self.life}" if self.life else f"the {self.failure}"
        event += f" at step {self.failure_step:,}"
        if self.t is None or self.hold is None:
            holds = " or ".join(map(str, sorted(self.holds)))
            unit = "step" if self.holds == (1,) else "steps"
            text = (
                f"No action was found that avoids {event}. The search forced "
                f"{format_count(self.action_count, 'action')} for {holds} {unit}, at {len(self.curve):,} "
                f"of the steps {self.first_step:,} to {self.failure_step:,}."
            )
        else:
            ending = {
                "success": "the episode then succeeds",
                "timeout": "the episode then times out",
                "unknown": "the episode then ends with an unknown outcome",
            }.get(self.outcome or "")
            survived_steps = self.t + (self.branch_length or 0) - self.failure_step - 1
            ending = ending or f"it does not recur in the next {format_count(survived_steps, 'step')}"
            text = (
                f"Step {self.t:,} is the last found at which another action avoids {event}: "
                f"force {self.action_name} for {format_count(self.hold, 'step')}, and {ending}."
            )
            if len(self.holds) == 1:
                text += " Only this hold was tested."
            if self.untested_step_count:
                text += f" The search skipped {format_count(self.untested_step_count, 'later step')}."
        if confounded_count := sum(point.rescue_rate is None for point in self.curve):
            text += (
                " The agent does not repeat its recorded actions, and avoids it unchanged from "
                f"{format_count(confounded_count, 'tested step')}, where no rescue counts."
            )
        return text

    @property
    def what_if_request(self) -> WhatIfRequest | None:
        """The request that reproduces the rescued branch."""
        if self.t is None:
            return None
        fields = {"episode": self.episode, "t": self.t, "action": self.action, "hold": self.hold}
        return WhatIfRequest.model_validate(
            fields | {"horizon": min(self.branch_length or 1, 27_000), "rollouts": 1, "reseed": False}
        )

    @property
    def clip_request(self) -> WhatIfRequest | None:
        """`what_if_request`, limited to the steps that a video shows."""
        if (request := self.what_if_request) is None:
            return None
        return request.model_copy(update={"horizon": min(request.horizon, MAX_VIDEO_STEPS)})

    @property
    def command(self) -> str | None:
        """The command line of `what_if_request`."""
        if (request := self.what_if_request) is None:
            return None
        action = ",".join(map(repr, self.action)) if isinstance(self.action, tuple) else self.action
        return (
            f"rlvisitor what-if {shlex.quote(self.episode)} {self.t} --action={action} --hold {self.hold} "
            f"--horizon {request.horizon} --no-reseed"
        )
