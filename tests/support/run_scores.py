"""Distributions of run scores, and simulations of the error rates of a ranking on them."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.runs.ranking.comparison import compare_groups

# Each maps a generator and a size to scores. In "bimodal", 30% of the seeds fail to learn.
SCORE_DISTRIBUTIONS = {
    "normal": lambda generator, size: generator.normal(100, 20, size),
    "skewed": lambda generator, size: generator.lognormal(4, 1, size),
    "bimodal": lambda generator, size: generator.normal(np.where(generator.random(size) < 0.3, 50, 450), 20),
}
SIMULATION_REPLICATE_COUNT = 400


class ErrorRates(NamedTuple):
    """Fractions of simulated rankings of groups that all have the same distribution."""

    coverage: float
    percentile_coverage: float
    probability_coverage: float
    winners: float
    established: float
    """The rankings with any established pair."""
    disjoint: float
    """The rankings whose first two percentile intervals do not overlap."""


def simulate_equal_groups(distribution_name, run_count, group_count, trial_count, seed=0):
    draw_scores, generator = SCORE_DISTRIBUTIONS[distribution_name], np.random.default_rng(seed)
    true_iqm = np.sort(draw_scores(generator, 200_000))[50_000:150_000].mean()
    rows = []
    for _ in range(trial_count):
        scores = {str(index): [draw_scores(generator, run_count)] for index in range(group_count)}
        result = compare_groups(scores, replicate_count=SIMULATION_REPLICATE_COUNT)
        first, second = (group.percentile_iqm for group in result.groups[:2])
        rows.append(
            (
                np.mean([contains_value(group.iqm, true_iqm) for group in result.groups]),
                np.mean([contains_value(group.percentile_iqm, true_iqm) for group in result.groups]),
                np.mean([contains_value(pair.probability_of_improvement, 0.5) for pair in result.pairs]),
                result.winner is not None,
                any(pair.is_established for pair in result.pairs),
                first.low > second.high,
            )
        )
    return ErrorRates(*np.mean(rows, axis=0).tolist())


def simulate_winner_rate(run_count, trial_count, shift=0.0, scale=1.0):
    """Return how often N(`shift`, `scale`²) against N(0, 1) gives a winner."""
    samples = np.random.default_rng(0).normal([[shift], [0]], [[scale], [1]], (trial_count, 2, run_count))
    results = (compare_groups({"a": [first], "b": [second]}, replicate_count=1) for first, second in samples)
    return float(np.mean([result.winner is not None for result in results]))


def contains_value(estimate, value):
    return estimate.low <= value <= estimate.high
