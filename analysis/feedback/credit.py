"""Temporal credit assignment for delayed feedback."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array


class UniformDelay(NamedTuple):
    """The uniform distribution of a trainer's feedback delay, on [`low`, `high`]."""

    low: float
    high: float

    def compute_cdf(self, time: Array) -> Array:
        """Return F(`time`), the probability that the delay is at most `time`."""
        return np.asarray(np.clip((time - self.low) / (self.high - self.low), 0, 1))


def compute_credits(time_since_start: Array, time_since_end: Array, delay: UniformDelay) -> Array:
    """Return each step's credit c = F(t_f − t₀) − F(t_f − t₁), after Knox and Stone (2009).

    Args:
        time_since_start: t_f − t₀, from when the step was first displayed to the feedback at t_f.
        time_since_end: t_f − t₁, from when the step was last displayed to the feedback.
        delay: The delay distribution, whose CDF is F.
    """
    return np.asarray(delay.compute_cdf(time_since_start) - delay.compute_cdf(time_since_end))


def apply_eligibility_trace(credits: Array, episodes: Array, trace_decay: float) -> Array:
    """Return each step's weight in the trace e ← λe + ∇log π, summed over the credited steps' traces.

    Args:
        credits: The credit of consecutive steps, oldest first.
        episodes: Each step's episode index. A trace does not extend into an earlier episode.
        trace_decay: λ.
    """
    weights = np.array(credits, np.float64)
    for step in range(len(weights) - 2, -1, -1):
        weights[step] += trace_decay * weights[step + 1] * (episodes[step] == episodes[step + 1])
    return weights
