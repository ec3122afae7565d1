"""The stratified Mann-Whitney test of two groups of runs, and the number of runs that it needs.

Its statistic is the probability of improvement. The null distribution is that of all reassignments of the
runs within each stratum, so the test allows ties, and bimodal or heavy-tailed scores.
"""

from functools import lru_cache, reduce
from math import ceil, comb, sqrt
from statistics import NormalDist

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import MAX_SCORE, count_subset_sums
from rlvisitor.analysis.runs.ranking.bootstrap import Strata

POWER = 0.8
MAX_SUGGESTED_RUNS = 1000
# From this many runs per stratum in both groups, the null distribution is taken to be normal.
MIN_ASYMPTOTIC_SIZE = 50


def compute_rank_p_value(first: Strata, second: Strata) -> float:
    """Return the two-sided p-value of the hypothesis that both groups have the same score distributions."""
    pairs = [*zip(first, second, strict=True)]
    if len(pairs) == len(first[0]) == len(second[0]) == 1:
        return 1.0
    if min(map(len, (*first, *second))) >= MIN_ASYMPTOTIC_SIZE:
        return _compute_asymptotic_p_value(pairs)
    rank_sums, distributions, units = [], [], []
    for scores, other_scores in pairs:
        # The subset is the smaller group. Negation keeps a large rank sum in favour of `first`.
        is_smaller = len(scores) <= len(other_scores)
        subset, others = (scores, other_scores) if is_smaller else (-other_scores, -scores)
        ranks = _compute_doubled_ranks(subset, others)
        divisor = ceil(2 * len(ranks) / MAX_SCORE)
        ranks //= divisor
        rank_sums.append(int(ranks[: len(subset)].sum()))
        distributions.append(_compute_null_distribution(tuple(np.sort(ranks).tolist()), len(subset)))
        units.append(divisor / (len(subset) * len(others)))
    # Each stratum's rank sum is scaled to its probability of improvement, on a common integer grid.
    observed_sum, scaled_distributions = 0, []
    for rank_sum, distribution, unit in zip(rank_sums, distributions, units, strict=True):
        indices = np.rint(np.arange(len(distribution)) * unit / min(units)).astype(np.intp)
        observed_sum += int(indices[rank_sum])
        scaled_distributions.append(np.bincount(indices, distribution))
    null = reduce(np.convolve, scaled_distributions)
    return min(1.0, 2 * float(min(null[: observed_sum + 1].sum(), null[observed_sum:].sum())))


def count_minimum_runs(significance_level: float, stratum_count: int = 1) -> int:
    """Return the fewest runs per group and stratum at which a p-value can be under `significance_level`."""
    size = 1
    while 2 / comb(2 * size, size) ** stratum_count >= significance_level:
        size += 1
    return size


def estimate_required_runs(probability: float, significance_level: float, stratum_count: int) -> int | None:
    """Return the runs per group and stratum that detect a `probability` of improvement with `POWER`.

    It is Noether's formula. The result is None above `MAX_SUGGESTED_RUNS`.
    """
    if probability == 0.5:
        return None
    z_sum = NormalDist().inv_cdf(1 - significance_level / 2) + NormalDist().inv_cdf(POWER)
    size = ceil(z_sum**2 / (6 * (probability - 0.5) ** 2 * stratum_count))
    size = max(size, count_minimum_runs(significance_level, stratum_count))
    return size if size <= MAX_SUGGESTED_RUNS else None


def _compute_doubled_ranks(first: Array, second: Array) -> Array:
    """Return twice the zero-based midranks of the concatenated scores, which are integers."""
    values = np.concatenate([first, second])
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values) + ordered.searchsorted(values, "right") - 1)


@lru_cache(1024)
def _compute_null_distribution(ranks: tuple[int, ...], size: int) -> Array:
    counts = count_subset_sums(np.array(ranks), size)
    return np.asarray(counts / counts.sum())


def _compute_asymptotic_p_value(pairs: list[tuple[Array, Array]]) -> float:
    statistic = variance = 0.0
    for scores, other_scores in pairs:
        ranks, pair_count = _compute_doubled_ranks(scores, other_scores), len(scores) * len(other_scores)
        statistic += (ranks[: len(scores)] - ranks.mean()).sum() / pair_count
        variance += ranks.var(ddof=1) / len(ranks) / pair_count
    return 2 * NormalDist().cdf(-abs(statistic) / sqrt(variance)) if variance else 1.0
