"""The entropy that SAC, TQC and CrossQ add to their rewards."""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from rlvisitor.analysis.core.arrays import Array

QUADRATURE_POINTS = 64
# Stable-Baselines3 adds this to the derivative of tanh.
EPSILON = 1e-6


def compute_squashed_entropy(mean: Array, std: Array) -> Array:
    """Return, for each row, the entropy in nats of tanh(u) with u ~ N(mean, std²).

    It is H(u) + Σ E[log(1 − tanh²(u))]. The expectation is taken by Gauss–Hermite quadrature.
    """
    points, weights = _get_quadrature()
    squashed_actions = np.tanh(mean[..., None] + std[..., None] * points)
    log_derivative = np.log(1 - squashed_actions**2 + EPSILON) @ weights
    entropy: Array = (0.5 * np.log(2 * np.pi * np.e) + np.log(std) + log_derivative).sum(axis=1)
    return entropy.astype(np.float32)


@cache
def _get_quadrature() -> tuple[Array, Array]:
    points, weights = hermegauss(QUADRATURE_POINTS)
    return points, weights / weights.sum()
