"""Algorithmic teaching (Huang et al., 2019): selection of the demonstrations that reveal an objective."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.frozen_model import FrozenModel

TIE_TOLERANCE = 1e-9
# With `coverage`, a strategy that has not been demonstrated is preferred to a gain in belief below this.
COVERAGE_GAIN_THRESHOLD = 0.01
MIN_RELATIVE_GAIN = 0.001
DEFAULT_TOLERANCE_FRACTION = 0.25
RANDOM_SEQUENCE_COUNT = 200


class LearnerModel(FrozenModel):
    """A model of how the viewer of the demonstrations updates their belief over objectives."""

    effect: Literal["exact", "deterministic", "probabilistic"] = "deterministic"
    """How the distance between a demonstration and a candidate's trajectory becomes a likelihood."""
    distance: Literal["reward", "euclidean", "strategy"] = "euclidean"
    """The distance between trajectories. The exact learner always uses "reward"."""
    tolerance: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The paper's τ, or 1/λ. By default a quarter of the median of the non-zero distances."""
    coverage: bool = True
    """Whether to demonstrate every strategy at least once."""

    @property
    def effective_distance(self) -> str:
        return "reward" if self.effect == "exact" else self.distance


@dataclass(frozen=True)
class CandidatePool:
    """The trajectory of each candidate objective from each start state. Candidate 0 is the true objective."""

    weights: Array
    """The reward weights, of shape (candidates, reward components)."""
    feature_sums: Array
    """Each trajectory's sum of each component, of shape (start states, candidates, reward components)."""
    trajectories: Array
    """Scaled states, padded with the last one, of shape (start states, candidates, time, features)."""
    strategies: Array
    """Strategy indices, of shape (start states, candidates)."""


@dataclass(frozen=True)
class DemonstrationSequence:
    """The selected demonstrations, and the learner's belief after each."""

    start_states: list[int]
    beliefs: Array
    """The prior and the posterior after each demonstration, of shape (1 + demonstrations, candidates)."""
    random_beliefs: Array
    """The mean belief in the true objective after 0, 1, … random demonstrations."""


def compute_distances(pool: CandidatePool, kind: str) -> Array:
    """Return the distance from each candidate's trajectory to the true objective's.

    Args:
        pool: The trajectories.
        kind: "reward", "euclidean" or "strategy".

    Returns:
        Shape (start states, candidates).
    """
    if kind == "strategy":
        return np.where(pool.strategies == pool.strategies[:, :1], 0, np.inf)
    if kind == "euclidean":
        return np.asarray(np.linalg.norm(pool.trajectories - pool.trajectories[:, :1], axis=3).mean(axis=2))
    regret = np.einsum("scf,cf->sc", pool.feature_sums - pool.feature_sums[:, :1], pool.weights)
    # A recorded agent need not be optimal, so its regret can be negative.
    return np.where(regret > TIE_TOLERANCE * max(1, np.abs(pool.feature_sums).max()), regret, 0)


def select_demonstrations(pool: CandidatePool, learner: LearnerModel, count: int) -> DemonstrationSequence:
    """Greedily select up to `count` demonstrations.

    Selection stops early if none raises the belief in the true objective or covers a new strategy.
    """
    log_likelihoods, strategies = _compute_log_likelihoods(pool, learner), pool.strategies[:, 0]
    start_state_count, candidate_count = log_likelihoods.shape
    selected_indices: list[int] = []
    while len(selected_indices) < min(count, start_state_count):
        log_posterior = log_likelihoods[selected_indices].sum(axis=0)
        belief = _compute_beliefs(log_posterior)[0]
        gains = _compute_beliefs(log_posterior + log_likelihoods)[:, 0] - belief
        gains[selected_indices] = -np.inf
        is_new_strategy = ~np.isin(strategies, strategies[selected_indices])
        if learner.coverage and gains.max() < COVERAGE_GAIN_THRESHOLD and is_new_strategy.any():
            gains[~is_new_strategy] = -np.inf
        elif gains.max() <= MIN_RELATIVE_GAIN * belief:
            break
        selected_indices.append(int(gains.argmax()))

    def compute_belief_history(start_states: list[int] | Array) -> Array:
        log_prior = np.zeros(candidate_count)
        return _compute_beliefs(np.vstack([log_prior, log_likelihoods[start_states]]).cumsum(axis=0))

    rng = np.random.default_rng(0)
    random_histories = [
        compute_belief_history(rng.choice(start_state_count, len(selected_indices), replace=False))[:, 0]
        for _ in range(RANDOM_SEQUENCE_COUNT)
    ]
    random_beliefs = np.mean(random_histories, axis=0)
    return DemonstrationSequence(selected_indices, compute_belief_history(selected_indices), random_beliefs)


def _compute_log_likelihoods(pool: CandidatePool, learner: LearnerModel) -> Array:
    distances = compute_distances(pool, learner.effective_distance)
    non_zero_distances = distances[(distances > 0) & np.isfinite(distances)]
    if learner.effect == "exact" or not len(non_zero_distances):
        return np.where(distances > 0, -np.inf, 0)
    tolerance = learner.tolerance or DEFAULT_TOLERANCE_FRACTION * float(np.median(non_zero_distances))
    if learner.effect == "deterministic":
        return np.where(distances > tolerance, -np.inf, 0)
    return -distances / tolerance


def _compute_beliefs(log_posterior: Array) -> Array:
    """Normalise along the last axis. The true objective has the maximum, 0, so `exp` cannot overflow."""
    # Importing scipy.special for its softmax would take longer than the whole selection.
    posterior = np.exp(log_posterior)
    return np.asarray(posterior / posterior.sum(axis=-1, keepdims=True))
