"""Exact one-sided permutation and binomial tests for a few episodes.

They assume nothing about the distribution, and allow ties, so they apply to heavy-tailed returns, constant
returns and success flags. SciPy's exact tests allow no ties, and its resampled ones resolve no small p-value.
"""

from math import comb

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

# Scores are rounded to integers up to this, which bounds the size of the null distribution.
MAX_SCORE = 64
TEST_COUNT = 2


def compute_increase_p_value(before: Array, after: Array) -> float:
    """Return the p-value that `after` is higher, from the better of two tests with Bonferroni's correction.

    The rank-sum test can be significant from 5 pairs, and the sign-flip test has more power if the seed
    determines most of the result.
    """
    before, after = np.asarray(before, np.float64), np.asarray(after, np.float64)
    p_value = min(compute_rank_sum_p_value(before, after), compute_sign_flip_p_value(after - before))
    return min(1.0, TEST_COUNT * p_value)


def count_required_pairs(significance_level: float) -> int:
    """Return the smallest sample size at which `compute_increase_p_value` can reach `significance_level`."""
    size = 1
    while TEST_COUNT / comb(2 * size, size) > significance_level:
        size += 1
    return size


def compute_rank_sum_p_value(before: Array, after: Array) -> float:
    """Return the p-value of the Mann-Whitney test, which is Fisher's exact test for flags.

    It ignores the pairing, so it is conservative if the results on one seed are positively correlated.
    """
    values = np.concatenate([before, after])
    ordered = np.sort(values)
    scores = _round_scores(np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right"))
    counts = count_subset_sums(scores, len(after))
    return float(counts[scores[len(before) :].sum() :].sum() / counts.sum())


def count_subset_sums(scores: Array, size: int) -> Array:
    """Return how many subsets of `size` of the non-negative integer `scores` have each sum, from 0."""
    counts = np.zeros((size + 1, np.sort(scores)[::-1][: max(size, 1)].sum() + 1))
    counts[0, 0] = 1
    for score in scores:
        counts[1:, score:] += counts[:-1, : counts.shape[1] - score].copy()
    return np.asarray(counts[-1])


def compute_sign_flip_p_value(differences: Array) -> float:
    """Return the p-value of the sum of `differences` under random signs: McNemar's exact test for flags."""
    scores = _round_scores(np.abs(differences))
    probabilities = np.ones(1)
    for score in scores:
        probabilities = (np.pad(probabilities, (0, score)) + np.pad(probabilities, (score, 0))) / 2
    return float(probabilities[scores[differences > 0].sum() :].sum())


def compute_binomial_p_value(flags: Mask, null_rate: float) -> float:
    """Return the probability of at least as many true `flags`, if each is true at `null_rate`."""
    size = len(flags)
    terms = (
        comb(size, count) * null_rate**count * (1 - null_rate) ** (size - count)
        for count in range(int(flags.sum()), size + 1)
    )
    return min(1.0, sum(terms))


def compute_median_p_value(values: Array, bound: float) -> float:
    """Return the p-value of the sign test that the median of `values` is at most `bound`."""
    return compute_binomial_p_value(values <= bound, 0.5)


def format_adjusted_p_value(p_value: float) -> str:
    return f"adjusted p = {p_value:.1g}"


def _round_scores(values: Array) -> Array:
    """Scale non-negative `values` to integers up to `MAX_SCORE`. Only 0 becomes 0."""
    return np.asarray(np.ceil(MAX_SCORE * (values / (values.max(initial=0) or 1))), np.int64)
