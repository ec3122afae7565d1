"""Evaluation and model selection of trees during training."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.envs.rollout_collector import BatchPolicy, RolloutCollector
from rlvisitor.analysis.trees.tree import Tree

MIN_EVALUATION_EPISODES = 4
MAX_EVALUATION_EPISODES = 50
# The fraction of the step budget that one evaluation should use.
EVALUATION_BUDGET_FRACTION = 0.01
# A candidate for the best tree is evaluated on this many times more episodes, to limit selection bias.
CONFIRMATION_FACTOR = 4
# Far from the seeds that a user records with.
EVALUATION_SEED = 2**31

FeatureFunction = Callable[[Observation], Array]
"""Maps a batch of states to the matrix of features that a tree splits on."""


class TreeEvaluation(NamedTuple):
    """The state of training after one evaluation."""

    steps: int
    mean_return: float
    """The mean return of the latest tree, with deterministic actions."""
    best_tree: Tree
    """The best tree so far. Its leaves hold environment actions."""
    new_best_policy: BatchPolicy | None
    """The policy of `best_tree` if it is the latest tree, else None."""


class _ScoredTree(NamedTuple):
    tree: Tree
    returns: Array

    @property
    def rank(self) -> tuple[float, int]:
        """The sort key. Of two equal means, the one over more episodes is more reliable."""
        return self.returns.mean(), len(self.returns)


def build_tree_policy(tree: Tree, get_features: FeatureFunction, is_discrete: bool) -> BatchPolicy:
    """Return the deterministic policy of a `tree` whose leaves hold environment actions."""

    def select_actions(states: Observation) -> tuple[Array, Array]:
        actions = tree(get_features(states))
        return (actions[:, 0] if is_discrete else actions), actions

    return select_actions


class TreeEvaluator:
    """Evaluates successive trees on the same seeds, and keeps the best.

    The best tree's return on those seeds is a maximum of noisy estimates, so it is not exposed.

    Args:
        collector: Runs the episodes. They count towards its `total_steps`.
        get_features: Computes the trees' inputs.
        is_discrete: Whether the action space is `Discrete`.
        step_budget: The maximum number of environment steps of the training, including evaluation.
        step_limit: The maximum length of an episode.
        reward_threshold: The return at which the environment counts as solved, if it defines one.

    Attributes:
        last_step_count: The number of steps in the latest evaluation, without its confirmation.
    """

    def __init__(
        self,
        collector: RolloutCollector,
        get_features: FeatureFunction,
        is_discrete: bool,
        step_budget: int,
        step_limit: int,
        reward_threshold: float | None,
    ) -> None:
        self._collector = collector
        self._get_features = get_features
        self._is_discrete = is_discrete
        self._step_budget = step_budget
        self._reward_threshold = reward_threshold
        episode_count = EVALUATION_BUDGET_FRACTION * step_budget / step_limit
        self._episode_count = int(np.clip(episode_count, MIN_EVALUATION_EPISODES, MAX_EVALUATION_EPISODES))
        self._best: _ScoredTree | None = None
        self.last_step_count = 0

    def evaluate(self, tree: Tree) -> TreeEvaluation:
        """Evaluate `tree`, and make it the best tree if it outperforms the previous one."""
        initial_steps = self._collector.total_steps
        returns = self._run_episodes(tree, self._episode_count, EVALUATION_SEED)
        self.last_step_count = self._collector.total_steps - initial_steps
        if self._best:
            self._best = self._confirm_score(self._best)
        if self._best is None or returns.mean() >= self._best.returns[: len(returns)].mean():
            candidate = self._confirm_score(_ScoredTree(tree, returns))
            if self._best is None or candidate.rank > self._best.rank:
                self._best = candidate
        best_tree = self._best.tree
        policy = build_tree_policy(tree, self._get_features, self._is_discrete) if best_tree is tree else None
        return TreeEvaluation(self._collector.total_steps, float(returns.mean()), best_tree, policy)

    @property
    def is_solved(self) -> bool:
        """Whether the best tree is confirmed to reach `reward_threshold`, with one return in all episodes."""
        if self._best is None or self._reward_threshold is None:
            return False
        returns = self._best.returns
        return len(returns) > self._episode_count and self._reward_threshold <= returns.min() == returns.max()

    def _confirm_score(self, scored_tree: _ScoredTree) -> _ScoredTree:
        """Extend a tree's returns with more episodes, at most once and only if the budget allows.

        In the first third of the budget a better tree is likely to follow, so only a tree that reaches
        `reward_threshold` is confirmed.
        """
        tree, returns = scored_tree
        total_steps = self._collector.total_steps
        is_late_and_noisy = total_steps > self._step_budget / 3 and returns.min() < returns.max()
        reaches_threshold = self._reward_threshold is not None and returns.min() >= self._reward_threshold
        fits_budget = total_steps + CONFIRMATION_FACTOR * self.last_step_count <= self._step_budget
        if len(returns) > self._episode_count or not (
            fits_budget and (is_late_and_noisy or reaches_threshold)
        ):
            return scored_tree
        episode_count = CONFIRMATION_FACTOR * self._episode_count
        more_returns = self._run_episodes(tree, episode_count, EVALUATION_SEED + 10**6)
        return _ScoredTree(tree, np.append(returns, more_returns))

    def _run_episodes(self, tree: Tree, episode_count: int, seed: int) -> Array:
        policy = build_tree_policy(tree, self._get_features, self._is_discrete)
        return self._collector.evaluate_policy(policy, episode_count, seed)
