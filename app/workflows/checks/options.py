"""The options of a run of checks."""

from pydantic import Field

from rlvisitor.analysis.checks.spec import EpisodeCount, Texts
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.app.workflows.stress.options import DEFAULT_TIMEOUT_SECONDS


class CheckOptions(FrozenModel):
    """Which checks of a file to run, and where."""

    names: Texts = ()
    """Empty for all of them."""
    env: str | None = None
    episodes: EpisodeCount | None = None
    """`env` and `episodes` apply to the checks for which the file sets none."""
    timeout: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0, le=86_400)
    """The seconds without a step after which a simulator counts as hung."""
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = Field(None, min_length=1)
