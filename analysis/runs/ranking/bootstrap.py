"""The IQM, performance profile and probability of improvement, with stratified bootstrap intervals.

Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice". A replicate is
a row of weights over the runs, so each statistic is a matrix product, and no replicate is sorted. Every
stratum has the same total weight, which gives the paper's definitions if all have the same number of runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import sqrt

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.estimates import TAIL_PROBABILITY, Estimate
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.return_intervals import LOWER_Z

REPLICATE_COUNT = 4000
MAX_PROFILE_POINTS = 100
ROUNDING_TOLERANCE = 1e-12
_PROBABILITY_GRID = np.linspace(0, 1, 1001)

Strata = Sequence[Array]
"""The scores of one group: for each environment, a non-empty array with one finite score per run."""


class PerformanceProfile(FrozenModel):
    """The fraction of runs whose score exceeds each threshold. It is 1 below the first threshold."""

    thresholds: tuple[float, ...]
    fractions: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    """`low` and `high` are the pointwise 95% percentile bounds."""


@dataclass(frozen=True)
class Resamples:
    """One group's scores, with the weight of each run in the sample (row 0) and in each replicate."""

    strata: Strata
    stratum_weights: Sequence[Array]
    """For each stratum, shape (1 + replicates, runs). Each row sums to 1."""

    @classmethod
    def draw_replicates(cls, strata: Strata, seed: int, replicate_count: int = REPLICATE_COUNT) -> Resamples:
        """Resample the runs of each stratum with replacement, independently of the other strata."""
        generator = np.random.default_rng(seed)
        stratum_weights = []
        for size in map(len, strata):
            indices = generator.integers(size, size=(1 + replicate_count, size))
            indices[0] = np.arange(size)
            indices += size * np.arange(len(indices))[:, None]
            counts = np.bincount(indices.ravel(), minlength=indices.size)
            stratum_weights.append(counts.reshape(indices.shape) / size)
        return cls(strata, stratum_weights)

    @cached_property
    def sorted_scores(self) -> Array:
        return np.sort(np.concatenate(self.strata))

    @cached_property
    def cumulative_weights(self) -> Array:
        """For each row, the total weight of `sorted_scores` up to and including each index."""
        order = np.argsort(np.concatenate(self.strata))
        return np.asarray(np.hstack(self.stratum_weights)[:, order].cumsum(axis=1) / len(self.strata))

    @property
    def has_replicated_runs(self) -> bool:
        """Whether every stratum has several runs. A single run would count as having no variance."""
        return min(map(len, self.strata)) > 1


def estimate_iqm(resamples: Resamples) -> Estimate:
    """Return the mean of the scores without the lowest and highest quarter, with the percentile interval.

    As in `scipy.stats.trim_mean`, a quarter is rounded down, so the IQM of up to 3 runs is their mean.
    """
    scores = resamples.sorted_scores
    trimmed_weight = len(scores) // 4 / len(scores)
    cumulative = np.clip(resamples.cumulative_weights, trimmed_weight, 1 - trimmed_weight)
    # Rounding removes the weight that the cumulative sum's error gives to trimmed scores, and centring makes
    # the result exact if the central scores are equal.
    weights, centre = np.diff(cumulative, prepend=trimmed_weight).round(14), scores[len(scores) // 2]
    values = centre + weights @ (scores - centre) / weights.sum(axis=1)
    value, (low, high) = float(values[0]), _compute_percentile_bounds(values)
    if high - low <= ROUNDING_TOLERANCE * np.ptp(scores) or not resamples.has_replicated_runs:
        return Estimate(value=value)
    return Estimate(value=value, low=min(value, low), high=max(value, high))


def widen_interval(estimate: Estimate, run_counts: Sequence[int]) -> Estimate:
    """Correct a percentile interval for few runs, by the ratio of Student's interval to the bootstrap's.

    Args:
        estimate: A result of `estimate_iqm`.
        run_counts: The number of runs in each stratum.
    """
    from scipy.special import stdtrit

    if estimate.low is None or estimate.high is None:
        return estimate
    degrees_of_freedom = sum(run_counts) - len(run_counts)
    factor = float(stdtrit(degrees_of_freedom, TAIL_PROBABILITY)) / LOWER_Z
    factor *= sqrt(sum(run_counts) / degrees_of_freedom)
    low, high = (estimate.value + factor * (end - estimate.value) for end in (estimate.low, estimate.high))
    return Estimate(value=estimate.value, low=low, high=high)


def compute_profile(resamples: Resamples) -> PerformanceProfile:
    """Return the run-score distribution at its steps, or at `MAX_PROFILE_POINTS` of them."""
    scores = resamples.sorted_scores
    indices = np.flatnonzero(np.diff(scores, append=np.inf))
    point_count = min(len(indices), MAX_PROFILE_POINTS)
    indices = indices[np.linspace(0, len(indices) - 1, point_count).round().astype(int)]
    fractions = np.abs(1 - resamples.cumulative_weights[:, indices]).round(12)
    low, high = _compute_percentile_bounds(fractions).tolist()
    return PerformanceProfile(
        thresholds=scores[indices].tolist(), fractions=fractions[0].tolist(), low=low, high=high
    )


def estimate_improvement(first: Resamples, second: Resamples) -> Estimate:
    """Return the probability that a run of `first` scores above one of `second`, averaged over strata.

    A tie counts as a half. The interval is the union of the percentile interval, which has no width if the
    groups do not overlap, and of a score interval.
    """
    sizes = tuple(map(len, first.strata)), tuple(map(len, second.strata))
    # With one run per stratum, as in a hyperparameter search, every replicate equals the sample.
    row_count = len(first.stratum_weights[0]) if max(map(max, sizes)) > 1 else 1
    values = np.zeros(row_count)
    for index, (scores, other_scores) in enumerate(zip(first.strata, second.strata, strict=True)):
        wins = first.stratum_weights[index][:row_count] @ compute_win_matrix(scores, other_scores)
        values += np.einsum("ij,ij->i", wins, second.stratum_weights[index][:row_count])
    values = (values / len(first.strata)).round(12)
    bounds = [
        *_compute_score_bounds(values[0], sizes),
        *(_compute_percentile_bounds(values) if row_count > 1 else ()),
    ]
    return Estimate(value=values[0], low=min(bounds), high=max(bounds))


def compute_win_matrix(first: Array, second: Array) -> Array:
    """Compare all pairs along the last axes: 1 where `first` is higher, 0.5 for a tie, else 0."""
    return np.asarray((np.sign(first[..., :, None] - second[..., None, :]) + 1) / 2)


@lru_cache(1024)
def _compute_score_bounds(value: float, run_counts: tuple[tuple[int, ...], ...]) -> tuple[float, float]:
    """Invert the normal test with Hanley and McNeil's variance of U, and a continuity correction."""
    sizes = np.array(run_counts)
    pair_counts, grid = sizes.prod(axis=0), _PROBABILITY_GRID
    covariance = (1 - grid) / (2 - grid) + grid / (1 + grid)
    factor = (1 / pair_counts).mean() + ((sizes.mean(axis=0) - 1) / pair_counts).mean() * covariance
    margin = -LOWER_Z * np.sqrt(grid * (1 - grid) * factor / len(pair_counts)) + 0.5 / pair_counts.sum()
    accepted = grid[np.abs(grid - value) <= margin]
    return float(accepted.min(initial=value)), float(accepted.max(initial=value))


def _compute_percentile_bounds(values: Array) -> Array:
    """Return the lower and the upper bound from the replicates in `values[1:]`."""
    return np.asarray(np.quantile(values[1:], [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0))
