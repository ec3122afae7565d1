"""The options of a diagnosis."""

from pydantic import Field

from rlvisitor.analysis.core.frozen_model import FrozenModel

DEFAULT_SECONDS = 60
DEFAULT_TIMEOUT_SECONDS = 15


class DiagnoseOptions(FrozenModel):
    """How long the experiments may take, and where they run."""

    seconds: float = Field(DEFAULT_SECONDS, ge=1, le=86_400)
    greedy: bool | None = None
    """Whether actions are deterministic. Defaults to the agent's default condition."""
    experiments: tuple[str, ...] = ()
    """Keys of `EXPERIMENTS`, or empty for all of them."""
    timeout: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0, le=86_400)
    """The seconds without a step after which a simulator counts as hung."""
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = Field(None, min_length=1)
