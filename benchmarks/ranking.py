"""The speed of ranking 20 groups against scipy.stats.bootstrap, and its error rates in simulation."""

import time
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.harness import print_result
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.runs.ranking.bootstrap import REPLICATE_COUNT, compute_win_matrix
from rlvisitor.analysis.runs.ranking.comparison import compare_groups
from tests.support.run_scores import SCORE_DISTRIBUTIONS, simulate_equal_groups, simulate_winner_rate

RUN_COUNTS = (2, 3, 5, 10)
TRIAL_COUNT = 1000


def run_benchmark(temp_directory: Path) -> None:
    measure_speed(group_count=20, run_count=10)
    measure_error_rates(TRIAL_COUNT)


def measure_speed(group_count: int, run_count: int) -> None:
    """Time the intervals of every IQM, profile and pair. Only rlvisitor's time includes the tests."""
    scores = np.random.default_rng(0).normal(size=(group_count, run_count))
    start_time = time.process_time()
    compare_groups({str(index): [row] for index, row in enumerate(scores)})
    own_seconds, start_time = time.process_time() - start_time, time.process_time()
    bootstrap = partial(stats.bootstrap, n_resamples=REPLICATE_COUNT, method="percentile", vectorized=True)
    for row in scores:
        bootstrap((row,), partial(stats.trim_mean, proportiontocut=0.25))
        bootstrap((row,), partial(_compute_profile, thresholds=row))
    for pair in combinations(scores, 2):
        bootstrap(pair, lambda first, second, axis: compute_win_matrix(first, second).mean(axis=(-2, -1)))
    print_result(
        f"{group_count} groups of {run_count} runs",
        f"{own_seconds:.2f} s; scipy.stats.bootstrap {time.process_time() - start_time:.2f} s",
    )


def measure_error_rates(trial_count: int) -> None:
    for run_count in RUN_COUNTS:
        for name in SCORE_DISTRIBUTIONS:
            rates = simulate_equal_groups(name, run_count, 2, trial_count)
            print_result(
                f"2 equal groups of {run_count} runs, {name}",
                f"coverage: IQM {rates.coverage:.0%}, percentile {rates.percentile_coverage:.0%}, "
                f"probability {rates.probability_coverage:.0%}; winner {rates.winners:.1%}; "
                f"disjoint {rates.disjoint:.1%}",
            )
        print_result(
            f"2 unequal groups of {run_count} runs, normal",
            f"winner {simulate_winner_rate(run_count, trial_count, scale=4):.1%} at 4 times the spread, "
            f"{simulate_winner_rate(run_count, trial_count, shift=2):.0%} at a shift of 2 deviations",
        )
        rates = simulate_equal_groups("normal", run_count, 6, trial_count // 2)
        print_result(
            f"6 equal groups of {run_count} runs, normal",
            f"winner {rates.winners:.1%}; any pair established {rates.established:.1%}",
        )


def _compute_profile(scores: Array, axis: int, thresholds: Array) -> Array:
    return np.asarray(np.greater.outer(-thresholds, -scores).mean(axis=axis))
