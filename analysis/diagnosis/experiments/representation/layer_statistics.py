"""The dormant units, feature rank and weight statistics of one layer."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

# Sokar et al. (2023): a unit's mean absolute activation, as a fraction of the layer's mean.
DORMANT_SCORE = 0.025
# A constant unit's standard deviation over the states, as a fraction of its mean absolute activation.
CONSTANT_STD = 1e-3
# A saturated unit is within this fraction of its half-range of a bound, on `SATURATED_STATE_FRACTION`.
SATURATION_TOLERANCE = 0.01
SATURATED_STATE_FRACTION = 0.9
# The srank of Kumar et al. (2021) is the number of singular values that make up 1 - δ of their sum.
SRANK_DELTA = 0.01
# Larger matrices are subsampled, which bounds the cost of the eigendecomposition.
MAX_RANK_DIMENSION = 512
MAX_RANK_SAMPLE_SIZE = 4096


class LayerStatistics(NamedTuple):
    """The statistics of one layer of one checkpoint. The units of a convolution are its channels."""

    unit_count: int
    dormant_fraction: float
    """The fraction of units that are dead, constant or saturated."""
    feature_rank: int
    """The srank of the centred activations. It is 0 if they do not depend on the state."""
    weight_rank: int
    max_weight_rank: int
    weight_norm: float | None
    """The Frobenius norm. None if a weight or bias is not finite."""


class Layer(NamedTuple):
    """A layer's role in its network, as in `LayerStructure`, and its statistics."""

    title: str
    is_actor: bool
    is_hidden: bool
    is_first: bool
    """Whether no other layer precedes it."""
    is_bounded: bool
    """Whether its activation function saturates, as tanh does."""
    statistics: LayerStatistics


class NetworkStatistics(NamedTuple):
    """The layers of one checkpoint by name, in execution order."""

    layers: dict[str, Layer]
    state_count: int
    is_q_network: bool = False
    has_constant_action: bool = False
    """Whether the deterministic action is the same on all states."""


def compute_srank(matrix: Array) -> int:
    """Return the number of singular values of `matrix` that make up 1 - `SRANK_DELTA` of their sum."""
    matrix = _subsample_matrix(matrix).astype(np.float64)
    if not matrix.any():
        return 0
    singular_values = np.sqrt(np.linalg.eigvalsh(matrix.T @ matrix).clip(0))[::-1]
    return int(np.searchsorted(singular_values.cumsum(), (1 - SRANK_DELTA) * singular_values.sum())) + 1


def compute_layer_statistics(
    activations: Array, weights: Array, is_finite: bool, bounds: tuple[float, float] | None = None
) -> LayerStatistics:
    """Compute a layer's statistics.

    Args:
        activations: Of shape (states, positions, units). A dense layer has one position.
        weights: Of shape (outputs, inputs).
        is_finite: Whether all weights and biases are finite.
        bounds: The range of a saturating activation function.
    """
    activations = np.where(np.isfinite(activations), activations, 0).astype(np.float64)
    deviations = activations - activations.mean(axis=0)
    magnitudes = np.abs(activations).mean(axis=(0, 1))
    is_constant = np.sqrt(np.square(deviations).mean(axis=(0, 1))) <= CONSTANT_STD * magnitudes
    is_dormant = is_constant | (magnitudes <= DORMANT_SCORE * magnitudes.mean())
    if bounds:
        is_dormant |= _find_saturated_units(activations, *bounds)
    return LayerStatistics(
        unit_count=len(is_dormant),
        dormant_fraction=float(is_dormant.mean()),
        feature_rank=compute_srank(deviations.reshape(-1, len(is_dormant))[:, ~is_constant]),
        weight_rank=compute_srank(weights) if is_finite else 0,
        max_weight_rank=min(*weights.shape, MAX_RANK_DIMENSION),
        weight_norm=float(np.linalg.norm(weights.astype(np.float64))) if is_finite else None,
    )


def _find_saturated_units(activations: Array, low: float, high: float) -> Mask:
    distances = np.minimum(activations - low, high - activations)
    is_saturated = distances <= SATURATION_TOLERANCE * (high - low) / 2
    return np.asarray(is_saturated.mean(axis=(0, 1)) >= SATURATED_STATE_FRACTION)


def _subsample_matrix(matrix: Array) -> Array:
    """Return a seeded random submatrix within the size limits, with the longer axis first."""
    matrix = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    rng = np.random.default_rng(0)
    for axis, limit in enumerate((MAX_RANK_SAMPLE_SIZE, MAX_RANK_DIMENSION)):
        if matrix.shape[axis] > limit:
            matrix = matrix.take(rng.choice(matrix.shape[axis], limit, replace=False), axis)
    return matrix
