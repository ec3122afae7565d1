"""The search for the smallest change to a state vector that changes a policy's greedy action."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

START_COUNT = 8
PROBE_COUNT = 2048
MIN_PROBE_RADIUS, MAX_PROBE_RADIUS = 0.02, 20
MAX_ITERATIONS = 30
MAX_ITERATIONS_WITHOUT_IMPROVEMENT = 3
FINITE_DIFFERENCE_STEP = 0.01
# The target must lead by this fraction of its score, or rounding errors could change the greedy action.
RELATIVE_MARGIN = 1e-5
# The line search tries every combination of a step size and a factor on the resulting offset's length.
STEP_SIZES = np.array([1, 0.5, 0.2, 0.05, 0])
LENGTH_FACTORS = np.array([0.1, 0.4, 0.7, 0.9, 0.97, 0.99, 0.999, 1.0001, 1.001, 1.01, 1.05, 1.2])

ScoreFunction = Callable[[Array], Array]
"""Maps states of shape (batch, features) to action scores. The greedy action has the highest."""


@dataclass(frozen=True)
class SearchBounds:
    """The feasible set and the distance of the search, with one value per feature in each array."""

    low: Array
    high: Array
    scale: Array
    """The distance is Euclidean after division by this. A feature with a scale of zero is fixed."""
    is_integer: Mask


def compute_target_margin(scores: Array, target: int, margin: float) -> Array:
    """Return each row's score of `target` minus the best other score, minus `margin` times its magnitude."""
    target_scores, best_other_scores = scores[:, target], np.delete(scores, target, axis=1).max(axis=1)
    return np.asarray(target_scores - best_other_scores - margin * np.abs(target_scores))


def find_vector_counterfactual(
    score_actions: ScoreFunction, state: Array, target: int, bounds: SearchBounds, reference_states: Array
) -> Array | None:
    """Find a state near `state` whose greedy action is `target`, by a multi-start local search.

    Each start moves along the decision boundary, toward the point of its tangent plane that is nearest to
    `state`. It only moves to nearer states with the target action, so the result always has that action.

    Args:
        score_actions: The policy.
        state: The original state, of shape (features,).
        target: The index of the action.
        bounds: The feasible set and the distance.
        reference_states: States that may have the target action, of shape (states, features). They are
            starting points, in addition to random probes.

    Returns:
        A local optimum, or None if no starting point has the target action.
    """
    is_free = bounds.scale > 0
    if not is_free.any():
        return None
    origin, scale, is_integer = state[is_free], bounds.scale[is_free], bounds.is_integer[is_free]
    low, high = np.minimum(bounds.low[is_free], origin), np.maximum(bounds.high[is_free], origin)
    dimension = len(scale)

    # The search works on offsets from `origin` in the free features, in units of `scale`.
    def apply_offsets(offsets: Array) -> Array:
        states = np.tile(state, (len(offsets), 1))
        states[:, is_free] = origin + offsets * scale
        return states

    def project_to_bounds(offsets: Array) -> Array:
        features = np.clip(origin + offsets * scale, low, high)
        return np.asarray((np.where(is_integer, features.round(), features) - origin) / scale)

    def compute_margins(offsets: Array) -> Array:
        scores = score_actions(apply_offsets(offsets.reshape(-1, dimension))).astype(np.float64)
        return compute_target_margin(scores, target, RELATIVE_MARGIN).reshape(offsets.shape[:-1])

    def compute_costs(offsets: Array) -> Array:
        return np.where(compute_margins(offsets) > 0, np.linalg.norm(offsets, axis=-1), np.inf)

    probes = _sample_probes((low - origin) / scale, (high - origin) / scale)
    reference_offsets = (reference_states[:, is_free] - origin) / scale
    pools = [project_to_bounds(pool) for pool in (probes, reference_offsets) if len(pool)]
    offsets = np.vstack([pool[np.argsort(compute_costs(pool))[: START_COUNT // 2]] for pool in pools])
    if not len(offsets := offsets[np.isfinite(compute_costs(offsets))]):
        return None
    deltas = FINITE_DIFFERENCE_STEP * np.eye(dimension)
    previous_cost, iterations_without_improvement = np.inf, 0
    for _ in range(MAX_ITERATIONS):
        differences = compute_margins(offsets[:, None] + deltas) - compute_margins(offsets[:, None] - deltas)
        gradients = differences / (2 * FINITE_DIFFERENCE_STEP)
        levels = np.einsum("sd,sd->s", gradients, offsets) - compute_margins(offsets)
        projections = _project_onto_half_spaces(gradients, levels, project_to_bounds)
        stepped_offsets = offsets[:, None] + STEP_SIZES[:, None] * (projections - offsets)[:, None]
        candidates = project_to_bounds(stepped_offsets[:, :, None] * LENGTH_FACTORS[:, None])
        candidates = np.concatenate(
            [offsets[:, None], candidates.reshape(len(offsets), -1, dimension)], axis=1
        )
        costs = compute_costs(candidates)
        offsets = candidates[np.arange(len(offsets)), costs.argmin(axis=1)]
        total_cost = costs.min(axis=1).sum()
        has_stalled = total_cost > previous_cost * (1 - 1e-4)
        iterations_without_improvement = iterations_without_improvement + 1 if has_stalled else 0
        if iterations_without_improvement == MAX_ITERATIONS_WITHOUT_IMPROVEMENT:
            break
        previous_cost = total_cost
    return np.asarray(apply_offsets(offsets)[compute_costs(offsets).argmin()])


def _sample_probes(low: Array, high: Array) -> Array:
    """Sample Gaussian offsets at geometrically spaced radii, and uniform ones between `low` and `high`."""
    rng = np.random.default_rng(0)
    radii = np.geomspace(MIN_PROBE_RADIUS, MAX_PROBE_RADIUS, PROBE_COUNT)
    gaussian_probes = rng.normal(size=(PROBE_COUNT, len(low))) * radii[:, None]
    # Distant Gaussian probes are clipped to the bounds, so the interior needs probes of its own.
    low, high = (bound.clip(-MAX_PROBE_RADIUS, MAX_PROBE_RADIUS) for bound in (low, high))
    return np.vstack([gaussian_probes, rng.uniform(low, high, gaussian_probes.shape)])


def _project_onto_half_spaces(
    gradients: Array, levels: Array, project_to_bounds: Callable[[Array], Array]
) -> Array:
    """Return, for each row, the shortest feasible offset with gradient · offset ≥ level.

    It is a multiple of the gradient, clipped to the bounds. The multiplier is found by bisection.
    """
    directions = gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-30)
    lower, upper = np.zeros((len(gradients), 1)), np.full((len(gradients), 1), 1e3)
    for _ in range(30):
        middle = (lower + upper) / 2
        offsets = project_to_bounds(middle * directions)
        is_satisfied = (np.einsum("sd,sd->s", gradients, offsets) >= levels)[:, None]
        lower, upper = np.where(is_satisfied, lower, middle), np.where(is_satisfied, middle, upper)
    return project_to_bounds(upper * directions)
