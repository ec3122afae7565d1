"""Policy search by the cross-entropy method (CEM)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.simulation import RolloutNoise, compute_returns

POPULATION_SIZE = 40
ELITE_COUNT = 8
COVARIANCE_SMOOTHING = 0.5
# Additional sampling noise, as a fraction of the initial standard deviation, which decays linearly over the
# iterations. It prevents premature convergence.
EXTRA_NOISE_STD = 0.25


class SearchIteration(NamedTuple):
    """The mean of the search distribution at one iteration."""

    parameters: Array
    mean_return: float
    """The mean return of `parameters`, on seeds that were not used to select them."""


def search_policy_parameters(
    domain: Domain,
    initial_parameters: Sequence[float],
    weights: Mapping[str, float],
    horizon: int,
    seed_ranges: Sequence[range],
) -> Iterator[SearchIteration]:
    """Maximise the mean return over the policy parameters of `domain`, and yield each iteration.

    Args:
        domain: The simulator. Each `Parameter.scale` is that parameter's initial standard deviation.
        initial_parameters: The initial mean, in the order of `domain.parameters`.
        weights: The reward weights by component name.
        horizon: The maximum number of steps in a rollout.
        seed_ranges: The rollout seeds of each iteration. All its candidates use common random numbers.
    """
    rng = np.random.default_rng(0)
    scales = np.array([parameter.scale for parameter in domain.parameters])
    mean, covariance = np.array(initial_parameters) / scales, np.eye(len(scales))
    for iteration, seeds in enumerate(seed_ranges):
        extra_covariance = np.eye(len(scales)) * (EXTRA_NOISE_STD * (1 - iteration / len(seed_ranges))) ** 2
        samples = rng.multivariate_normal(mean, covariance + extra_covariance, POPULATION_SIZE - 1)
        candidates = np.vstack([mean, samples])
        noise = RolloutNoise.from_seeds(domain, seeds, horizon)
        mean_returns = compute_returns(domain, candidates * scales, noise, weights).mean(axis=1)
        yield SearchIteration(mean * scales, float(mean_returns[0]))
        # The stable sort breaks ties in favour of the current mean, then in the random sampling order.
        elite = candidates[np.argsort(-mean_returns, kind="stable")[:ELITE_COUNT]]
        # Deviations are from the previous mean, so that the covariance grows along the search direction.
        deviations = elite - mean
        covariance = (
            COVARIANCE_SMOOTHING * covariance
            + (1 - COVARIANCE_SMOOTHING) * deviations.T @ deviations / ELITE_COUNT
        )
        rank_weights = np.log(ELITE_COUNT + 0.5) - np.log(np.arange(1, ELITE_COUNT + 1))
        mean = np.average(elite, axis=0, weights=rank_weights)
