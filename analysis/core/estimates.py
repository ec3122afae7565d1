"""Point estimates with 95% confidence intervals."""

from collections.abc import Callable
from math import sqrt
from statistics import NormalDist

from pydantic import Field

from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel

TAIL_PROBABILITY = 0.025


class Estimate(FrozenModel):
    """A point estimate with its 95% confidence interval. The bounds are None if the sample supports none."""

    value: float
    low: float | None = None
    high: float | None = None
    more_episodes_needed: int | None = Field(None, exclude_if=lambda count: count is None)
    """The minimum number of additional episodes for an interval. None if only ties prevent one."""

    def to_text(self, formatter: Callable[[float], str] = format_number, noun: str = "episode") -> str:
        """Format as "value (low to high)", or with the number of episodes that an interval still needs."""
        if self.more_episodes_needed:
            needed_text = format_count(self.more_episodes_needed, f"more {noun}")
            return f"{formatter(self.value)} (an interval needs {needed_text})"
        if self.low is None or self.high is None:
            return formatter(self.value)
        return f"{formatter(self.value)} ({formatter(self.low)} to {formatter(self.high)})"

    def subtract_from(self, total: float) -> Estimate:
        """Return the estimate of `total` minus this quantity."""
        low, high = (None if bound is None else total - bound for bound in (self.high, self.low))
        return self.model_copy(update={"value": total - self.value, "low": low, "high": high})


def estimate_proportion(event_count: float, sample_size: int) -> Estimate:
    """Estimate a proportion, with Wilson's score interval with continuity correction.

    Unlike a bootstrap interval, it has a positive width if every trial has the same result. Unlike the
    Clopper-Pearson interval, it needs no SciPy, whose import takes longer than listing the agents.
    """
    z = -NormalDist().inv_cdf(TAIL_PROBABILITY)

    def compute_lower_bound(count: float) -> float:
        if (corrected_count := count - 0.5) <= 0:
            return 0.0
        half_width = z * sqrt(corrected_count * (1 - corrected_count / sample_size) + z**2 / 4)
        return (corrected_count + z**2 / 2 - half_width) / (sample_size + z**2)

    return Estimate(
        value=event_count / sample_size,
        low=compute_lower_bound(event_count),
        high=1 - compute_lower_bound(sample_size - event_count),
    )
