"""The training loop of DTPO (Vos and Verwer, 2024) and its continuous-action form DTPO-c (Kaptein, 2025)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.envs.rollout_collector import RolloutCollector
from rlvisitor.analysis.trees.dtpo_learners import CumulativeDtpo, ReferenceDtpo
from rlvisitor.analysis.trees.evaluation import FeatureFunction, TreeEvaluation, TreeEvaluator
from rlvisitor.analysis.trees.leaf_distributions import (
    LOG_EPSILON,
    CategoricalLeaves,
    GaussianLeaves,
    LeafDistribution,
)
from rlvisitor.analysis.trees.tree import Tree

# With the paper's settings, training stops once the mean entropy over this many iterations is below this.
CONVERGENCE_WINDOW = 100
CONVERGENCE_ENTROPY = 0.01


class DtpoConfig(NamedTuple):
    """The environment's properties and the hyperparameters of one training run."""

    action_spec: ActionSpec
    feature_count: int
    max_leaves: int
    step_budget: int
    """The maximum number of environment steps, including evaluation."""
    use_reference: bool
    """Whether to use `ReferenceDtpo` instead of `CumulativeDtpo`."""
    seed: int
    step_limit: int
    """The maximum length of an episode."""
    reward_threshold: float | None


def train_tree(
    collector: RolloutCollector,
    get_features: FeatureFunction,
    distribution: LeafDistribution,
    config: DtpoConfig,
) -> Iterator[TreeEvaluation]:
    """Train a tree policy, and yield an evaluation after every few iterations.

    Training stops when the policy has converged, the environment is solved, or another round of iterations
    and evaluation would exceed `config.step_budget`.
    """
    learner = (
        ReferenceDtpo(distribution, config.max_leaves, config.feature_count, config.seed)
        if config.use_reference
        else CumulativeDtpo(distribution, config.max_leaves, config.seed)
    )
    is_discrete = isinstance(distribution, CategoricalLeaves) and distribution.action_table.ndim == 1
    evaluator = TreeEvaluator(
        collector, get_features, is_discrete, config.step_budget, config.step_limit, config.reward_threshold
    )
    rng = np.random.default_rng(config.seed)
    tree = Tree.from_value(distribution.initial_value)
    entropies = []
    batch_steps = learner.STEPS_PER_ITERATION
    iterations_per_round = int(
        np.clip(config.step_budget // batch_steps // 5, 1, learner.EVALUATION_INTERVAL)
    )

    def sample_actions(states: Observation) -> tuple[Array, Array]:
        policy_actions = distribution.sample(tree(get_features(states)), rng)
        return distribution.to_env_actions(policy_actions), policy_actions

    def to_deterministic_actions(values: Array) -> Array:
        return distribution.to_env_actions(distribution.get_mode(values)).reshape(len(values), -1)

    while True:
        for _ in range(iterations_per_round):
            training_budget = max(1, config.step_budget - batch_steps - evaluator.last_step_count)
            progress = min(1, collector.total_steps / training_budget)
            if isinstance(distribution, GaussianLeaves):
                distribution.std = learner.get_scheduled_std(progress)
            batch = collector.collect(sample_actions, batch_steps, learner.ENV_COUNT)
            flat_states = get_features(
                {key: part.reshape(-1, *part.shape[2:]) for key, part in batch.states.items()}
            )
            states = flat_states.reshape(len(batch.valid_mask) + 1, -1, flat_states.shape[1])
            tree = learner.update_tree(tree, batch, states, progress)
            if config.use_reference and isinstance(distribution, CategoricalLeaves):
                probabilities = tree(flat_states)
                entropies.append(-(probabilities * np.log(probabilities + LOG_EPSILON)).sum(axis=1).mean())
        deterministic_tree = tree.map_values(to_deterministic_actions)
        yield evaluator.evaluate(
            deterministic_tree.simplify(flat_states, config.action_spec.low, config.action_spec.high)
        )
        has_converged = (
            len(entropies) >= CONVERGENCE_WINDOW
            and np.mean(entropies[-CONVERGENCE_WINDOW:]) < CONVERGENCE_ENTROPY
        )
        round_steps = iterations_per_round * batch_steps + evaluator.last_step_count
        if has_converged or evaluator.is_solved or collector.total_steps + round_steps > config.step_budget:
            return
