"""Return distributions, and the simulated coverage of confidence intervals on them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.diagnosis.return_intervals import Bounds

Sampler = Callable[[np.random.Generator, tuple[int, ...]], Array]

SAMPLE_SIZES = (5, 10, 20, 30, 100)
POPULATION_SIZE = 400_000


def create_mixture(
    failure_rate: float, success: tuple[float, float], failure: tuple[float, float]
) -> Sampler:
    """Return a sampler of two normal modes, each given as its mean and standard deviation."""
    return lambda rng, shape: np.where(
        rng.random(shape) < failure_rate, rng.normal(*failure, shape), rng.normal(*success, shape)
    )


DISTRIBUTIONS: dict[str, Sampler] = {
    "normal, 0 ± 50": lambda rng, shape: rng.normal(0, 50, shape),
    "normal, 200 ± 50": lambda rng, shape: rng.normal(200, 50, shape),
    "normal, 500 ± 50": lambda rng, shape: rng.normal(500, 50, shape),
    "normal, -200 ± 50": lambda rng, shape: rng.normal(-200, 50, shape),
    "tied, Poisson(2)": lambda rng, shape: rng.poisson(2, shape).astype(float),
    "tied, 0 or 1": create_mixture(0.5, (1, 0), (0, 0)),
    "tied, 10% at 1, else 0": create_mixture(0.9, (1, 0), (0, 0)),
    "tied, 10% at 500, else 50": create_mixture(0.9, (500, 0), (50, 0)),
    "tied, 2% at -110, else -200": create_mixture(0.98, (-110, 0), (-200, 0)),
    "exponential": lambda rng, shape: rng.exponential(100, shape),
    "negative exponential": lambda rng, shape: -rng.exponential(100, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 1, shape),
    "bimodal, 50% failures": create_mixture(0.5, (250, 20), (-50, 50)),
    "bimodal, 30% failures": create_mixture(0.3, (250, 20), (-50, 50)),
    "10% at 50, else 500": create_mixture(0.1, (500, 0), (50, 0)),
    "2% at 50, else 500": create_mixture(0.02, (500, 0), (50, 0)),
    "10% at 50 ± 20, else 500 ± 5": create_mixture(0.1, (500, 5), (50, 20)),
    "2% at 50 ± 20, else 500 ± 5": create_mixture(0.02, (500, 5), (50, 20)),
    "10% at -100 ± 50, else 250 ± 20": create_mixture(0.1, (250, 20), (-100, 50)),
    "2% at -100 ± 50, else 250 ± 20": create_mixture(0.02, (250, 20), (-100, 50)),
    "10% at -500, else -85 ± 15": create_mixture(0.1, (-85, 15), (-500, 0)),
    "2% at -500, else -85 ± 15": create_mixture(0.02, (-85, 15), (-500, 0)),
}


class TrueStatistics(NamedTuple):
    mean: float
    interquartile_mean: float
    std: float


class Coverage(NamedTuple):
    shown: float
    """The fraction of samples that get an interval."""
    conditional: float
    """The fraction of those intervals that contain the true value. 1 if there is none."""
    unconditional: float
    """The fraction of all samples that do not get an interval that excludes the true value."""


def draw_samples(name: str, shape: tuple[int, ...], seed: int = 0) -> Array:
    return DISTRIBUTIONS[name](np.random.default_rng(seed), shape)


@cache
def get_true_statistics(name: str) -> TrueStatistics:
    """Return the statistics of a sample so large that they stand for those of the distribution."""
    population = np.sort(draw_samples(name, (POPULATION_SIZE,), seed=100))
    quartile_size = POPULATION_SIZE // 4
    return TrueStatistics(
        population.mean(), population[quartile_size:-quartile_size].mean(), population.std()
    )


def draw_steady_samples(name: str, shape: tuple[int, ...]) -> Array:
    """Draw the returns of an agent with the mean of the distribution `name`, and almost no variance."""
    statistics = get_true_statistics(name)
    return np.random.default_rng(2).normal(statistics.mean, statistics.std / 50, shape)


def measure_coverage(bounds: Bounds, true_value: float) -> Coverage:
    is_shown = ~np.isnan(bounds.low)
    miss_count = np.count_nonzero((true_value < bounds.low) | (bounds.high < true_value))
    return Coverage(is_shown.mean(), 1 - miss_count / max(is_shown.sum(), 1), 1 - miss_count / len(is_shown))
