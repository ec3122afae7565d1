"""The options of a stress test."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.stress_sweep import RawSweeps, Sweep, create_sweep, parse_sweeps
from rlvisitor.analysis.envs.argument_parsing import parse_arguments
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.workflows.common.validation import validate_options

DEFAULT_EPISODES = 20
DEFAULT_BUDGET_SECONDS = 60
DEFAULT_TIMEOUT_SECONDS = 30


class StressOptions(FrozenModel):
    """What to play, and where."""

    sweeps: tuple[Sweep, ...] = ()
    """Empty for every built-in perturbation that fits, at its default strengths."""
    env_args: Arguments = Field(default_factory=dict)
    """Added to the agent's own arguments, at every strength."""
    episodes: int | None = Field(None, ge=1, le=10_000)
    """None for `DEFAULT_EPISODES`, of which none is started on a new seed after `DEFAULT_BUDGET_SECONDS`."""
    greedy: bool | None = None
    timeout: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0, le=86_400)
    """The seconds without a step after which a simulator counts as hung."""
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = Field(None, min_length=1)

    @property
    def episode_count(self) -> int:
        return self.episodes or DEFAULT_EPISODES

    @property
    def total_episode_count(self) -> int:
        """The number of episodes per agent at all strengths, if every sweep fits."""
        base_condition = Condition(True, None, self.env_args)
        conditions = {
            condition for sweep in self.list_sweeps() for condition in sweep.list_conditions(base_condition)
        }
        return self.episode_count * len(conditions)

    def list_sweeps(self) -> list[Sweep]:
        """Return `sweeps`, or else the default sweep of every built-in perturbation."""
        return [*(self.sweeps or map(create_sweep, PERTURBATIONS))]


def build_stress_options(
    perturbations: RawSweeps, env_args: Mapping[str, Any] | str | None, **raw_options: object
) -> StressOptions:
    """Parse and validate the options, or raise `VisitorError`."""
    arguments = parse_arguments(env_args) if isinstance(env_args, str) else env_args or {}
    return validate_options(
        StressOptions, sweeps=parse_sweeps(perturbations), env_args=arguments, **raw_options
    )
