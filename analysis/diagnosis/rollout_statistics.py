"""Return statistics of rollouts that start at the same step."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Array, get_evenly_spaced_indices
from rlvisitor.analysis.core.episode import zero_out_non_finite
from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean

MAX_POINTS = 200
QUANTILES = (0.1, 0.5, 0.9)


class RolloutStatistics(FrozenModel):
    """The undiscounted returns of a set of rollouts, and quantiles of their cumulative reward."""

    returns: list[float] = Field(repr=False)
    mean: Estimate
    setbacks: int
    """The number of rollouts that lost a life or terminated."""
    steps: list[int] = Field(repr=False)
    """Up to `MAX_POINTS` evenly spaced step counts, from 0 to the horizon."""
    bands: list[list[float]] = Field(repr=False)
    """For each of `QUANTILES`, the cumulative reward after each of `steps`."""

    @classmethod
    def from_rewards(cls, rewards: Sequence[Array], failure_count: int, horizon: int) -> RolloutStatistics:
        """Summarise one array of `rewards` per rollout. A rollout that ends early is padded with zeros."""
        steps = get_evenly_spaced_indices(horizon + 1, MAX_POINTS)
        cumulative_rewards = np.array(
            [
                np.append(0, zero_out_non_finite(rollout).cumsum())[np.minimum(steps, len(rollout))]
                for rollout in rewards
            ]
        )
        returns = cumulative_rewards[:, -1]
        return cls(
            returns=returns.tolist(),
            # A single rollout is the recording or a deterministic result, not a sample.
            mean=estimate_mean(returns) if len(returns) > 1 else Estimate(value=returns[0]),
            setbacks=failure_count,
            steps=steps.tolist(),
            bands=np.quantile(cumulative_rewards, QUANTILES, axis=0).tolist(),
        )
