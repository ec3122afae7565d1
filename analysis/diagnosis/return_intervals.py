"""95% confidence bounds of returns that allow for a failure that the sample does not contain.

Each bound is a quantile of the Bayesian bootstrap of the sample plus one pseudo-observation at the extreme on
that side (Gaffke's bound). For returns with two known values, it is the Clopper-Pearson bound. Every function
reduces the last axis, so a simulation can pass many samples at once.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import comb
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.estimates import TAIL_PROBABILITY

MIN_INTERVAL_SIZE = 10
# 30 returns are all equal with a probability under 5% if a tenth of the population differs.
MIN_CONSTANT_INTERVAL_SIZE = 30
# A failure is assumed to multiply a negative return by this, and to reduce a positive one to 0.
NEGATIVE_FAILURE_FACTOR = 4
# Under `MIN_INTERVAL_SIZE`, the p-value is multiplied by this, since skewed returns make it too small.
SMALL_SAMPLE_P_VALUE_FACTOR = 2
REPLICATE_COUNT = 2000
MAX_WEIGHT_GROUPS = 200
# From this sample size, the smallest p-value of a permutation test is under 1e-16.
MAX_PERMUTATION_SIZE = 30
LOWER_Z = NormalDist().inv_cdf(TAIL_PROBABILITY)


class Bounds(NamedTuple):
    """Confidence bounds, which are NaN for a sample that supports no interval."""

    low: Array
    high: Array
    required_size: Array
    """The sample size from which returns like these can get an interval."""


class DifferenceTest(NamedTuple):
    """The inference on a difference of two means."""

    bounds: Bounds
    standard_error: Array
    student_p_value: Array
    p_value: Array
    """The larger of `student_p_value` and the p-value that allows for an unseen failure."""


@dataclass(frozen=True)
class _BootstrapMean:
    """The Bayesian bootstrap of a mean, approximated from its cumulants (Wilson-Hilferty)."""

    mean: Array
    variance: Array
    third_cumulant: Array

    @classmethod
    def from_sample(cls, rows: Array, pseudo_observation: Array) -> _BootstrapMean:
        values = _prepend(pseudo_observation, rows)
        size, mean = values.shape[-1], values.mean(axis=-1)
        deviations = values - mean[..., None]
        squares = deviations * deviations
        third_moment = (squares * deviations).mean(axis=-1)
        return cls(mean, squares.mean(axis=-1) / (size + 1), 2 * third_moment / (size + 1) / (size + 2))

    def __sub__(self, other: _BootstrapMean) -> _BootstrapMean:
        return _BootstrapMean(
            self.mean - other.mean, self.variance + other.variance, self.third_cumulant - other.third_cumulant
        )

    @property
    def skewness(self) -> Array:
        return _divide(self.third_cumulant, self.variance**1.5)

    def compute_quantile(self, z: float) -> Array:
        """Return the quantile at the probability of the standard normal quantile `z`."""
        offset = z / 6 - self.skewness / 36
        root = 1 + self.skewness * offset
        return np.asarray(self.mean + np.sqrt(self.variance) * 2 * offset * (root**2 + root + 1))

    def compute_z_of_zero(self) -> Array:
        """Return the `z` for which `compute_quantile` is 0."""
        score = _divide(-self.mean, np.sqrt(self.variance))
        root = np.cbrt(1 + self.skewness * score / 2)
        z = 3 * score / (root**2 + root + 1) + self.skewness / 6
        return np.where((self.variance > 0) | (self.mean == 0), z, np.copysign(np.inf, -self.mean))


def compute_failure_loss(rows: Array) -> Array:
    """Return how far below the median return an unseen failure is assumed to be."""
    median = np.median(rows, axis=-1)
    return np.asarray(median - np.minimum(0, NEGATIVE_FAILURE_FACTOR * median))


def compute_mean_bounds(rows: Array) -> Bounds:
    """Return the confidence bounds of the mean."""
    lower, upper = (_BootstrapMean.from_sample(rows, extreme) for extreme in _compute_extremes(rows))
    return _build_bounds(
        lower.compute_quantile(LOWER_Z), upper.compute_quantile(-LOWER_Z), rows.shape[-1], _is_constant(rows)
    )


def compute_interquartile_bounds(rows: Array) -> Bounds:
    """Return the confidence bounds of the interquartile mean."""
    # Centring makes the bounds exactly equal if the central returns are.
    median = np.median(rows, axis=-1)
    lowest, highest = _compute_extremes(rows)
    deviations = np.sort(rows, axis=-1) - median[..., None]
    return _build_bounds(
        median + _compute_interquartile_lower_bound(_prepend(lowest - median, deviations)),
        median - _compute_interquartile_lower_bound(_prepend(median - highest, -deviations[..., ::-1])),
        rows.shape[-1],
        _is_constant(rows),
    )


def compute_difference_test(first: Array, second: Array, paired: bool) -> DifferenceTest:
    """Test the mean of `first` minus that of `second`. Each needs at least 2 returns.

    The interval contains Student's, and it excludes 0 if `p_value` is under 5%.
    """
    from scipy.special import ndtr, stdtr, stdtrit

    sizes = first.shape[-1], second.shape[-1]
    size, difference = min(sizes), first.mean(axis=-1) - second.mean(axis=-1)
    samples = [first - second] if paired else [first, second]
    is_constant = np.all([_is_constant(rows) for rows in samples], axis=0)
    variance = np.sum([rows.var(axis=-1, ddof=1) / rows.shape[-1] for rows in samples], axis=0)
    standard_error = np.where(is_constant, 0, np.sqrt(variance))
    half_width = standard_error * stdtrit(size - 1, 1 - TAIL_PROBABILITY)
    lower, upper = _bootstrap_paired(first, second) if paired else _bootstrap_unpaired(first, second)
    low = np.minimum(lower.compute_quantile(LOWER_Z), difference - half_width)
    high = np.maximum(upper.compute_quantile(-LOWER_Z), difference + half_width)

    # No p-value is below that of a permutation test on two samples that do not overlap.
    min_p_value = 2 / comb(sum(sizes), size) if size < MAX_PERMUTATION_SIZE else 0.0
    student_p_value = np.where(
        is_constant & (difference != 0),
        min_p_value,
        2 * stdtr(size - 1, -np.abs(_divide(difference, standard_error))),
    )
    bootstrap_p_value = 2 * ndtr(np.minimum(lower.compute_z_of_zero(), -upper.compute_z_of_zero()))
    factor = SMALL_SAMPLE_P_VALUE_FACTOR if size < MIN_INTERVAL_SIZE else 1
    p_value = factor * np.maximum(np.where(is_constant, 0, student_p_value), bootstrap_p_value)
    bounds = _build_bounds(low, high, size, _is_constant(first) | _is_constant(second))
    return DifferenceTest(bounds, standard_error, student_p_value, np.clip(p_value, min_p_value, 1))


def _compute_extremes(rows: Array) -> tuple[Array, Array]:
    """Return the pseudo-observations: a failure, and a return twice as far above the median as the best."""
    median, maximum = np.median(rows, axis=-1), rows.max(axis=-1)
    # A tied negative return is usually that of a timeout, which an unseen success would exceed.
    highest = np.where(median == maximum, np.maximum(maximum, 0), 2 * maximum - median)
    return np.minimum(rows.min(axis=-1), median - compute_failure_loss(rows)), highest


def _bootstrap_paired(first: Array, second: Array) -> tuple[_BootstrapMean, _BootstrapMean]:
    """Return the distributions for the lower and the upper bound. Either agent may fail on an unseen seed."""
    differences = first - second
    median = np.median(differences, axis=-1)
    lowest = np.minimum(2 * differences.min(axis=-1) - median, median - compute_failure_loss(first))
    highest = np.maximum(2 * differences.max(axis=-1) - median, median + compute_failure_loss(second))
    return _BootstrapMean.from_sample(differences, lowest), _BootstrapMean.from_sample(differences, highest)


def _bootstrap_unpaired(first: Array, second: Array) -> tuple[_BootstrapMean, _BootstrapMean]:
    (first_lower, first_upper), (second_lower, second_upper) = (
        [_BootstrapMean.from_sample(rows, extreme) for extreme in _compute_extremes(rows)]
        for rows in (first, second)
    )
    return first_lower - second_upper, first_upper - second_lower


def _compute_interquartile_lower_bound(sorted_rows: Array) -> Array:
    edges, weights = _draw_interquartile_weights(sorted_rows.shape[-1])
    group_means = np.add.reduceat(sorted_rows, edges[:-1], axis=-1) / np.diff(edges)
    return np.asarray(np.quantile(group_means @ weights.T, TAIL_PROBABILITY, axis=-1))


@lru_cache(8)
def _draw_interquartile_weights(size: int) -> tuple[Array, Array]:
    """Split `size` sorted values into groups, and return their edges and weights in each replicate's IQM."""
    edges = np.linspace(0, size, min(size, MAX_WEIGHT_GROUPS) + 1).round().astype(int)
    masses = np.random.default_rng(0).dirichlet(np.diff(edges), REPLICATE_COUNT)
    return edges, 2 * np.diff(np.clip(masses.cumsum(axis=1), 0.25, 0.75), prepend=0.25)


def _build_bounds(low: Array, high: Array, size: int, is_constant: Array) -> Bounds:
    required_size = np.where(is_constant & (size > 1), MIN_CONSTANT_INTERVAL_SIZE, MIN_INTERVAL_SIZE)
    is_supported = (size >= required_size) & (low < high)
    return Bounds(np.where(is_supported, low, np.nan), np.where(is_supported, high, np.nan), required_size)


def _is_constant(rows: Array) -> Array:
    return np.asarray(rows.min(axis=-1) == rows.max(axis=-1))


def _prepend(values: Array, rows: Array) -> Array:
    return np.concatenate([np.asarray(values)[..., None], rows], axis=-1)


def _divide(numerator: Array, denominator: Array) -> Array:
    """Divide elementwise, with 0 where `denominator` is 0."""
    return np.asarray(numerator / np.where(denominator == 0, np.inf, denominator))
