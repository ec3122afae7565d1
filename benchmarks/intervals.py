"""The coverage and width of the intervals of returns, and the error rates of verdicts, by simulation."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy import stats

from rlvisitor.analysis.diagnosis.return_intervals import (
    MIN_INTERVAL_SIZE,
    compute_difference_test,
    compute_interquartile_bounds,
    compute_mean_bounds,
)
from rlvisitor.analysis.diagnosis.return_statistics import SIGNIFICANCE_LEVEL
from tests.support.return_distributions import (
    DISTRIBUTIONS,
    SAMPLE_SIZES,
    Coverage,
    draw_samples,
    draw_steady_samples,
    get_true_statistics,
    measure_coverage,
)

SAMPLE_COUNT = 4000
INTERVAL_SIZES = [size for size in SAMPLE_SIZES if size >= MIN_INTERVAL_SIZE]
NORMAL_NAMES = [name for name in DISTRIBUTIONS if name.startswith("normal")]


def run_benchmark(_temp_directory: Path) -> None:
    print("  Coverage is in %: among intervals shown / among all samples (samples with an interval).")
    for title, measure, names, sizes in (
        ("Coverage of the mean", _measure_mean, DISTRIBUTIONS, SAMPLE_SIZES),
        ("Coverage of the IQM", _measure_interquartile_mean, DISTRIBUTIONS, SAMPLE_SIZES),
        ("Coverage of a difference", _measure_difference, DISTRIBUTIONS, SAMPLE_SIZES),
        ("False positives, same / steady", _measure_false_positives, DISTRIBUTIONS, SAMPLE_SIZES),
        ("Width relative to Student's", _measure_relative_width, NORMAL_NAMES, INTERVAL_SIZES),
    ):
        _print_table(title, measure, names, sizes)
    _print_power()


def _print_table(
    title: str, measure: Callable[[str, int], str], names: Iterable[str], sizes: Iterable[int]
) -> None:
    print(f"\n  {title:<34}" + "".join(f"{f'n = {size}':>16}" for size in sizes))
    for name in names:
        print(f"  {name:<34}" + "".join(f"{measure(name, size):>16}" for size in sizes), flush=True)


def _format_coverage(coverage: Coverage) -> str:
    if not coverage.shown:
        return "no interval"
    return f"{100 * coverage.conditional:.0f}/{100 * coverage.unconditional:.0f} ({100 * coverage.shown:.0f})"


def _measure_mean(name: str, size: int) -> str:
    bounds = compute_mean_bounds(draw_samples(name, (SAMPLE_COUNT, size)))
    return _format_coverage(measure_coverage(bounds, get_true_statistics(name).mean))


def _measure_interquartile_mean(name: str, size: int) -> str:
    bounds = compute_interquartile_bounds(draw_samples(name, (SAMPLE_COUNT, size)))
    return _format_coverage(measure_coverage(bounds, get_true_statistics(name).interquartile_mean))


def _measure_difference(name: str, size: int) -> str:
    """Return the lowest coverage, paired or not, against the same distribution or a steady agent."""
    shape = (SAMPLE_COUNT, size)
    coverages = (
        measure_coverage(compute_difference_test(draw_samples(name, shape), other, paired).bounds, 0)
        for other in (draw_samples(name, shape, seed=1), draw_steady_samples(name, shape))
        for paired in (True, False)
    )
    return _format_coverage(min(coverages, key=lambda coverage: coverage.conditional))


def _measure_false_positives(name: str, size: int) -> str:
    shape = (SAMPLE_COUNT, size)
    rates = (
        max(
            np.mean(
                compute_difference_test(draw_samples(name, shape), other, paired).p_value < SIGNIFICANCE_LEVEL
            )
            for paired in (True, False)
        )
        for other in (draw_samples(name, shape, seed=1), draw_steady_samples(name, shape))
    )
    return " / ".join(f"{100 * rate:.1f}" for rate in rates)


def _measure_relative_width(name: str, size: int) -> str:
    samples = draw_samples(name, (SAMPLE_COUNT, size))
    bounds = compute_mean_bounds(samples)
    student_widths = 2 * stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, size - 1) * stats.sem(samples, axis=1)
    return f"{np.mean(bounds.high - bounds.low) / student_widths.mean():.1f}"


def _print_power() -> None:
    def measure_power(mean_text: str, size: int) -> str:
        first, second = np.random.default_rng(0).normal(0, 20, (2, SAMPLE_COUNT, size))
        test = compute_difference_test(first + 250, second + float(mean_text), paired=True)
        return f"{100 * np.mean(test.p_value < SIGNIFICANCE_LEVEL):.0f}"

    _print_table("Power in %: 250 ± 20 against", measure_power, ("50", "150", "200", "225"), SAMPLE_SIZES)
