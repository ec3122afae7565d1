"""Distillation of an agent into trees of several sizes, by VIPER."""

from contextlib import closing
from itertools import count
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rlvisitor.analysis.agents.loaders import can_create_env, get_env_remedy, get_policy_remedy, has_policy
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.diagnosis.policy_diff import compute_disagreement_mask
from rlvisitor.analysis.trees.agent import TreeAgent
from rlvisitor.analysis.trees.tree import Tree
from rlvisitor.analysis.trees.viper import DaggerCollector, ImitationDataset, fit_student_tree
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.trees.training import HELD_OUT_SEED, TreeTask, save_tree_agent, validate_sizes
from rlvisitor.cache.repositories.training_progress import TrainingLog
from rlvisitor.cache.store import Store

LEAF_LIMITS = (2, 4, 8, 16, 32, 64)
TEACHER_STEPS = 6000
STEPS_PER_ROUND = 1500
FIRST_SEED = 2**30
SELECTION_EPISODES = 20
FINAL_EVALUATION_EPISODES = 100
TEACHER_EVALUATION_EPISODES = 30


# The class name is hashed into the name of the training log.
class DistilOptions(FrozenModel):
    """The teacher and the hyperparameters of a distillation."""

    hashed_name: ClassVar[str] = "DistilOptions"

    agent: str
    leaves: int = 16
    """The leaf limit of the tree that is saved."""
    rounds: int = Field(8, ge=1, le=200)
    """The number of DAgger rounds for each leaf limit."""


class StudentScore(FrozenModel):
    """The evaluation of the best tree with at most `limit` leaves."""

    limit: int
    leaves: int
    agreement: float
    """The fraction of held-out teacher states in which the tree takes the teacher's action."""
    mean_return: float
    """The mean return on seeds that were not used to select the tree."""


class DistillationResult(FrozenModel):
    """The scores of a distillation so far."""

    teacher_return: float
    """The teacher's mean return with deterministic actions, as the trees have."""
    students: list[StudentScore]
    agent: str | None = None
    """The id of the saved tree, once the distillation has ended."""


def get_distillation_error(agent: AgentEntry) -> str | None:
    """Return why `agent` cannot be distilled, or None if it can."""
    remedy = ""
    if not has_policy(agent.spec):
        reason, remedy = (
            "the workspace stores its episodes, but not its policy",
            get_policy_remedy(agent.spec),
        )
    elif agent.spec.has_image_observations:
        reason = "it has image observations, and a tree over single pixels would not be interpretable"
    elif not can_create_env(agent.spec):
        reason, remedy = "the workspace cannot rebuild its environment", get_env_remedy(agent.spec)
    elif agent.spec.uses_action_masks:
        reason = "it uses action masks, which trees do not support"
    else:
        return None
    return f"{agent.title} cannot be distilled: {reason}.{remedy}"


def distil_agent(
    store: Store,
    teacher: AgentEntry,
    options: DistilOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> DistillationResult:
    """Fit a tree for each leaf limit, and save the one for `options.leaves` as an agent.

    A tree observes a single frame, without normalisation. A stop request or a `KeyboardInterrupt` after the
    first tree skips the remaining limits.
    """
    from rlvisitor.analysis.envs.rollout import run_episode
    from rlvisitor.analysis.trees.evaluation import EVALUATION_SEED

    validate_sizes(options.leaves)
    if message := get_distillation_error(teacher):
        raise VisitorError(message)
    spec, log = teacher.spec, TrainingLog(store, options)
    teacher_policy = load_cached_network(store, teacher.id, trust)
    task = TreeTask.from_env_config(spec.env.model_copy(update={"frame_stack": 1}), trust)
    seeds = count(FIRST_SEED)

    def collect_episode(tree: Tree | None, seed: int) -> DaggerCollector:
        """Run one episode of `tree` or, if it is None, of the teacher."""
        episode = DaggerCollector(spec.observation, TreeAgent(tree, task.spec) if tree else None)
        policy: Any = episode if tree else teacher_policy
        run_episode(
            policy, simulator, episode, seed=seed, greedy=True, max_steps=task.step_limit, frames="none"
        )
        return episode

    def collect_datasets(tree: Tree | None, min_steps: int) -> list[ImitationDataset]:
        datasets: list[ImitationDataset] = []
        while sum(len(dataset.features) for dataset in datasets) < min_steps:
            episode = collect_episode(tree, next(seeds))
            datasets.append(episode.build_dataset(teacher_policy, spec.recurrent, task.flatten_features))
        return datasets

    def evaluate_tree(tree: Tree, episode_count: int, seed: int) -> float:
        return float(collector.evaluate_policy(task.build_policy(tree), episode_count, seed).mean())

    def run_dagger(limit_index: int, max_leaves: int) -> Tree:
        """Return the tree of the round with the highest return, or of the latest such round."""
        datasets, candidates = [*teacher_datasets], []
        for round_index in range(options.rounds):
            fraction = (limit_index + round_index / options.rounds) / len(leaf_limits)
            progress(f"Fitting a tree of {max_leaves} leaves", fraction)
            tree = fit_student_tree(datasets, spec.action, max_leaves)
            candidates.append((evaluate_tree(tree, SELECTION_EPISODES, EVALUATION_SEED), round_index, tree))
            if round_index + 1 < options.rounds:
                datasets += collect_datasets(tree, STEPS_PER_ROUND)
        return max(candidates)[2]

    log.reset()
    # The limit of the saved tree comes first, so that it is available after an early stop.
    leaf_limits = [*dict.fromkeys((options.leaves, *LEAF_LIMITS))]
    students, trees = [], []
    with (
        create_simulator(store, teacher.id, trust=trust, enable_rendering=False) as simulator,
        closing(task.create_collector(0)) as collector,
    ):
        teacher_datasets = collect_datasets(None, TEACHER_STEPS)
        test_datasets = collect_datasets(None, STEPS_PER_ROUND)
        test_features, test_actions, _ = map(np.concatenate, zip(*test_datasets, strict=True))
        teacher_returns = [
            collect_episode(None, seed).episode_return for seed in range(TEACHER_EVALUATION_EPISODES)
        ]
        try:
            for limit_index, max_leaves in enumerate(leaf_limits):
                trees.append(tree := run_dagger(limit_index, max_leaves))
                disagreement = compute_disagreement_mask(
                    tree(test_features), test_actions, spec.action
                ).mean()
                students.append(
                    StudentScore(
                        limit=max_leaves,
                        leaves=len(tree.leaves),
                        agreement=1 - disagreement,
                        mean_return=evaluate_tree(tree, FINAL_EVALUATION_EPISODES, HELD_OUT_SEED),
                    )
                )
                result = DistillationResult(
                    teacher_return=float(np.mean(teacher_returns)),
                    students=sorted(students, key=lambda student: student.limit),
                )
                log.write(result)
                if log.should_stop:
                    break
        except KeyboardInterrupt:
            if not students:
                raise
    agent_id = save_tree_agent(
        store, task, trees[0], f"VIPER, from {teacher.title}", f"Distilled from {teacher.id}"
    )
    log.write(result := result.model_copy(update={"agent": agent_id}))
    return result
