"""The options of a ranking."""

from typing import Annotated

from pydantic import Field, FiniteFloat, field_validator

from rlvisitor.analysis.core.frozen_model import FrozenModel

DEFAULT_METRIC = "mean_return"
MAX_STEP = 2**63 - 1


class RankingOptions(FrozenModel):
    """What to rank. `Workspace.rank` documents the fields."""

    groups: tuple[str, ...] = ()
    env: str | None = None
    metric: str = DEFAULT_METRIC
    step: Annotated[int, Field(ge=0, le=MAX_STEP)] | None = None
    condition: str | None = None
    lower_is_better: bool = False
    score_ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=dict)

    @field_validator("score_ranges")
    @classmethod
    def _validate_ranges(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for env, (low, high) in ranges.items():
            if low >= high:
                raise ValueError(f"the range of {env} must have low < high, got {low} and {high}")
        return ranges
