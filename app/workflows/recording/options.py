"""The options of a recording."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from rlvisitor.analysis.agents.loaders import LOADER_MODULES
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.specs import AgentSpec

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.rollout import FrameMode


class RecordOptions(FrozenModel):
    """The options that select which episodes to record, and how."""

    episodes: int = Field(5, ge=1, le=100_000)
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the first episode."""
    max_steps: int | None = Field(None, ge=1, le=10_000_000)
    greedy: bool | None = None
    """Whether actions are deterministic. As in RL Zoo, the default is to sample on Atari and MiniGrid."""
    frames: bool = True
    draw_now: bool = False
    """Whether to store frames that could otherwise be rendered later, from a replay."""
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = Field(None, min_length=1)
    """The address of a Dask scheduler, whose workers then run the episodes."""

    @property
    def seeds(self) -> Sequence[int]:
        return range(self.seed, self.seed + self.episodes)

    def is_greedy(self, spec: AgentSpec) -> bool:
        return spec.is_greedy_by_default if self.greedy is None else self.greedy

    def get_stored_greedy(self, spec: AgentSpec) -> bool | None:
        """Return the episodes' `EpisodeInfo.greedy`, which is None if a callable selects the actions."""
        return self.is_greedy(spec) if spec.kind in LOADER_MODULES else None

    def get_frame_mode(self, spec: AgentSpec, perturbation: Perturbation | None = None) -> FrameMode:
        """Return when to render frames. A CartPole frame costs 100 steps, so defer them if possible."""
        if not self.frames:
            return "none"
        return "now" if self.needs_rendering(spec, perturbation) else "later"

    def needs_rendering(self, spec: AgentSpec, perturbation: Perturbation | None = None) -> bool:
        """Return whether the environment needs a render mode, which slows some even when it is unused."""
        from rlvisitor.analysis.envs.registry import is_exactly_replayable

        is_custom = bool(perturbation and perturbation.is_custom)
        is_replayable = spec.replayable and not is_custom and is_exactly_replayable(spec.env)
        return spec.has_image_observations or self.draw_now or not is_replayable
