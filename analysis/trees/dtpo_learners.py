"""The update of DTPO (Vos and Verwer, 2024) and DTPO-c (Kaptein, 2025): as published, and a variant."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs.rollout_collector import RolloutBatch
from rlvisitor.analysis.trees.leaf_distributions import GaussianLeaves, LeafDistribution
from rlvisitor.analysis.trees.tree import Tree

DISCOUNT = 0.99
CLIP_RANGE = 0.2


def compute_gae(batch: RolloutBatch, values: Array, gae_lambda: float, bootstrap_truncated: bool) -> Array:
    """Return the generalised advantage estimates, of shape (steps, envs).

    Args:
        batch: The transitions.
        values: The value estimates of `batch.states`, of shape (steps + 1, envs).
        gae_lambda: λ.
        bootstrap_truncated: If False, a truncation is treated as a termination.
    """
    is_terminal = batch.terminated if bootstrap_truncated else batch.dones
    advantages = batch.rewards + DISCOUNT * values[1:] * ~is_terminal - values[:-1]
    decay = DISCOUNT * gae_lambda * ~batch.dones
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return np.asarray(advantages)


def _standardise(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() + 1e-8))


class ReferenceDtpo:
    """DTPO as published.

    Each sample takes one gradient step on the tree's output. A new tree is fitted to the results, and is
    accepted unless it decreases PPO's clipped objective.
    """

    ENV_COUNT = 50
    STEPS_PER_ITERATION = 10_000
    EVALUATION_INTERVAL = 10
    GAE_LAMBDA = 0.95
    CRITIC_EPOCHS = 4
    CRITIC_BATCH_SIZE = 64
    CRITIC_LEARNING_RATE = 2.5e-4

    def __init__(
        self, distribution: LeafDistribution, max_leaves: int, feature_count: int, seed: int
    ) -> None:
        import torch
        from torch import nn

        self._distribution = distribution
        self._max_leaves = max_leaves
        self._rng = np.random.default_rng(seed)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self._critic = nn.Sequential(
                nn.Linear(feature_count, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
            )
        self._optimiser = torch.optim.Adam(self._critic.parameters(), self.CRITIC_LEARNING_RATE, fused=True)

    def get_scheduled_std(self, progress: float) -> float:
        """Return the standard deviation of Gaussian leaves at `progress`, which runs from 0 to 1."""
        return float(np.interp(progress, [0.75, 1], [1, 0.1]))

    def update_tree(self, tree: Tree, batch: RolloutBatch, states: Array, progress: float) -> Tree:
        """Return the next tree. `states` holds the features of `batch`, as (steps + 1, envs, features)."""
        import torch

        distribution, valid_mask = self._distribution, batch.valid_mask
        with torch.no_grad():
            values = self._critic(torch.from_numpy(states))[..., 0].numpy()
        advantages = compute_gae(batch, values, self.GAE_LAMBDA, bootstrap_truncated=False)[valid_mask]
        states, old_values = states[:-1][valid_mask], values[:-1][valid_mask]
        actions = batch.policy_actions[valid_mask]
        self._train_critic(states, old_values, (old_values + advantages).astype(np.float32))

        advantages, old_outputs = _standardise(advantages), tree(states)
        targets = distribution.compute_targets(old_outputs, actions, advantages)
        new_tree = Tree.fit(states, targets, self._max_leaves)
        new_tree = new_tree.map_values(lambda outputs: outputs[:, : old_outputs.shape[1]])
        ratio = np.exp(
            distribution.compute_log_prob(new_tree(states), actions)
            - distribution.compute_log_prob(old_outputs, actions)
        )
        clipped_ratio = ratio.clip(1 - CLIP_RANGE, 1 + CLIP_RANGE)
        objective = np.minimum(ratio * advantages, clipped_ratio * advantages).sum()
        return new_tree if objective >= advantages.sum() else tree

    def _train_critic(self, states: Array, old_values: Array, targets: Array) -> None:
        """Minimise PPO's clipped value loss."""
        import torch

        for _ in range(self.CRITIC_EPOCHS):
            order = self._rng.permutation(len(states))
            minibatches = (
                torch.split(torch.from_numpy(array[order]), self.CRITIC_BATCH_SIZE)
                for array in (states, old_values, targets)
            )
            for batch_states, batch_old_values, batch_targets in zip(*minibatches, strict=True):
                values = self._critic(batch_states)[:, 0]
                clipped_values = batch_old_values + (values - batch_old_values).clamp(-CLIP_RANGE, CLIP_RANGE)
                loss = torch.maximum((values - batch_targets) ** 2, (clipped_values - batch_targets) ** 2)
                self._optimiser.zero_grad()
                torch.autograd.backward(loss.mean())
                self._optimiser.step()


@dataclass(frozen=True)
class _FourierFeatures:
    """Random Fourier features at several bandwidths. The first feature is the constant 1."""

    mean: Array
    frequencies: Array
    phases: Array

    COUNT = 256

    @classmethod
    def from_states(cls, states: Array, rng: np.random.Generator) -> _FourierFeatures:
        input_size = states.shape[1]
        scales = np.geomspace(0.2, 4, cls.COUNT) / np.sqrt(input_size)
        stds = np.maximum(states.std(axis=0), 1e-2)
        frequencies = rng.normal(size=(input_size, cls.COUNT)) * scales / stds[:, None]
        phases = rng.uniform(0, 2 * np.pi, cls.COUNT)
        return cls(states.mean(axis=0), frequencies.astype(np.float32), phases.astype(np.float32))

    def __call__(self, states: Array) -> Array:
        features = (states - self.mean) @ self.frequencies
        features += self.phases
        np.cos(features, out=features)
        features[..., 0] = 1
        return np.asarray(features)


class CumulativeDtpo:
    """A variant of DTPO that accumulates the gradient steps in a smooth target policy, and fits trees to it.

    Updates that a tree is too small to represent are then not lost at the next iteration, and a threshold
    can move gradually. The target policy and the critic are linear in the same Fourier features, so one
    ridge regression solves for both, without minibatches.
    """

    ENV_COUNT = 100
    STEPS_PER_ITERATION = 10_000
    EVALUATION_INTERVAL = 4
    GAE_LAMBDA = 0.7
    RIDGE_PENALTY = 3e-3
    CRITIC_SWEEPS = 3
    MAX_TARGET_MAGNITUDE = 8
    FIT_SAMPLE_SIZE = 4000

    def __init__(self, distribution: LeafDistribution, max_leaves: int, seed: int) -> None:
        self._distribution = distribution
        self._max_leaves = max_leaves
        self._rng = np.random.default_rng(seed)
        self._feature_map: _FourierFeatures | None = None
        self._critic_weights = np.zeros(_FourierFeatures.COUNT, np.float32)
        self._policy_weights = np.zeros((_FourierFeatures.COUNT, len(distribution.initial_value)), np.float32)
        self._replay_states: list[Array] = []

    def get_scheduled_std(self, progress: float) -> float:
        """Return the standard deviation of Gaussian leaves at `progress`, which runs from 0 to 1."""
        return float(np.interp(progress, [0, 1], [1.2, 0.8]))

    def update_tree(self, tree: Tree, batch: RolloutBatch, states: Array, progress: float) -> Tree:
        """Return the next tree. `states` holds the features of `batch`, as (steps + 1, envs, features)."""
        distribution, valid_mask = self._distribution, batch.valid_mask.ravel()
        sample_count = len(valid_mask)
        flat_states = states.reshape(-1, states.shape[-1])
        self._feature_map = self._feature_map or _FourierFeatures.from_states(flat_states, self._rng)
        all_features = self._feature_map(flat_states)
        features, flat_states = all_features[:sample_count], flat_states[:sample_count]
        gram = features.T @ features - features[~valid_mask].T @ features[~valid_mask]
        regularised_gram = gram + self.RIDGE_PENALTY * sample_count * np.eye(len(gram))
        inverse_gram = np.linalg.inv(regularised_gram).astype(np.float32)

        def solve_ridge(targets: Array) -> Array:
            return np.asarray(inverse_gram @ (features.T @ (targets.T * valid_mask).T.astype(np.float32)))

        for _ in range(self.CRITIC_SWEEPS):
            values = (all_features @ self._critic_weights).reshape(states.shape[:2])
            advantages = compute_gae(batch, values, self.GAE_LAMBDA, bootstrap_truncated=True).ravel()
            self._critic_weights += solve_ridge(advantages)
        advantages[valid_mask] = _standardise(advantages[valid_mask])

        actions = batch.policy_actions.reshape(sample_count, *batch.policy_actions.shape[2:])
        update = (1 - 0.9 * progress) * distribution.compute_gradient(tree(flat_states), actions, advantages)
        if not isinstance(distribution, GaussianLeaves):
            # Each of n actions is sampled about 1/n of the time, so its gradient is n times smaller.
            update *= update.shape[1]
        targets = features @ self._policy_weights
        # Without this limit, a target that the tree already satisfies would grow without bound.
        excess = targets - targets.clip(-self.MAX_TARGET_MAGNITUDE, self.MAX_TARGET_MAGNITUDE)
        self._policy_weights += solve_ridge(update - excess)

        fit_states = self._sample_fit_states(flat_states[valid_mask])
        targets = self._feature_map(fit_states) @ self._policy_weights
        # A state's weight grows with its target's magnitude, which indicates how much the action matters.
        if isinstance(distribution, GaussianLeaves):
            weights = 1 + np.square(targets).mean(axis=1)
            return Tree.fit(fit_states, distribution.get_mode(targets), self._max_leaves, weights)
        return Tree.fit(fit_states, softmax(targets, axis=1), self._max_leaves, 1 + targets.var(axis=1))

    def _sample_fit_states(self, states: Array) -> Array:
        """Return a sample of `states` together with earlier states, and update the replay sample.

        Without earlier states, a batch of upright pendulums would make the tree forget the swing-up.
        """
        half_size = self.FIT_SAMPLE_SIZE // 2
        fit_states = np.vstack([states[self._rng.permutation(len(states))[:half_size]], *self._replay_states])
        self._replay_states = [fit_states[self._rng.permutation(len(fit_states))[:half_size]]]
        return fit_states
