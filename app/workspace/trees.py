"""Decision tree policies: DTPO, VIPER and the studies of them."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.trees.agent import TreeAgent
from rlvisitor.app.workflows.common.validation import IdLike, reject_unknown_options, validate_options
from rlvisitor.app.workflows.recording.env_references import create_env_reference
from rlvisitor.app.workflows.trees.distillation import DistillationResult, DistilOptions, distil_agent
from rlvisitor.app.workflows.trees.experiments import StudyOptions, StudyResult, run_study
from rlvisitor.app.workflows.trees.export import load_tree_agent, save_tree
from rlvisitor.app.workflows.trees.training import TrainingResult, TreeOptions, train_agent
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


class TreeMethods(WorkspaceBase):
    """The methods of `Workspace` for decision tree policies."""

    @reject_unknown_options
    def tree(
        self,
        env: EnvSource,
        *,
        env_args: Mapping[str, Any] | str | None = None,
        method: str = "dtpo",
        leaves: int | None = None,
        bins: int | None = None,
        uneven: bool = False,
        faithful: bool = False,
        steps: int | None = None,
        seed: int = 0,
    ) -> TrainingResult:
        """Train a decision tree policy, and store it as an agent.

        Args:
            env: The environment, as for `record`.
            env_args: Keyword arguments of the environment.
            method: "dtpo", or "rpo" for the neural baseline.
            leaves: The maximum number of leaves. Defaults to 16, or 32 for DTPO-c.
            bins: The number of bins for each continuous action dimension. Without it, continuous actions are
                trained by DTPO-c.
            uneven: Whether the bins are non-uniform, and narrower near the middle of the range.
            faithful: Whether to use the paper's settings rather than rlvisitor's.
            steps: The budget of environment steps, including evaluation. The default depends on the task.
            seed: The random seed.

        Returns:
            The id of the stored `agent`, its number of `leaves`, its learning `curve`, and its
            `best_return` on seeds that did not select it.

        Raises:
            VisitorError: If an option is invalid, the environment is unsupported, or training fails.
        """
        options = validate_options(
            TreeOptions,
            env=create_env_reference(env, env_args),
            env_args=env_args,
            method=method,
            leaves=leaves,
            bins=bins,
            uneven=uneven,
            faithful=faithful,
            steps=steps,
            seed=seed,
        )
        return train_agent(self.store, options, self.progress, self._trust)

    @reject_unknown_options
    def distil(self, agent: IdLike, *, leaves: int = 16, rounds: int = 8) -> DistillationResult:
        """Distil an agent into decision trees of several sizes (VIPER), and store one of them as an agent.

        Args:
            agent: The teacher.
            leaves: The maximum number of leaves of the stored tree.
            rounds: The number of DAgger rounds for each size.

        Returns:
            The id of the stored `agent`, the `teacher_return`, and the scores of all `students`.

        Raises:
            VisitorError: If an option is invalid, or the agent cannot be distilled.
        """
        options = validate_options(DistilOptions, agent=agent, leaves=leaves, rounds=rounds)
        return distil_agent(self.store, self._get_agent(agent), options, self.progress, self._trust)

    def show_tree(self, agent_id: IdLike, out: str | Path | None = None) -> TreeAgent:
        """Load a stored decision tree.

        Args:
            agent_id: The agent.
            out: A .py or .json file to also save the tree to.

        Returns:
            The tree policy, with `as_python()` and `as_json()`.

        Raises:
            VisitorError: If the agent does not exist or is not a tree.
        """
        tree_agent = load_tree_agent(self.store, self._get_agent(agent_id))
        if out:
            save_tree(tree_agent, expand_path(out))
        return tree_agent

    @reject_unknown_options
    def study(
        self,
        study: str,
        *,
        preset: str = "quick",
        env: EnvSource = "Pendulum-v1",
        uneven: bool = False,
        faithful: bool = False,
    ) -> StudyResult:
        """Run an experiment that trains several policies with continuous actions.

        Args:
            study: "bins" to compare numbers of action bins, or "race" to compare the learning curves of
                DTPO-c and RPO.
            preset: The size of the experiment, "quick" or "full".
            env: The environment, as for `record`.
            uneven: Whether the bins are non-uniform, and narrower near the middle of the range.
            faithful: Whether to use the paper's settings rather than rlvisitor's.

        Returns:
            The learning curve of each of the `runs`, and a summary in `sentence`.

        Raises:
            VisitorError: If an option is invalid, or the environment's spaces are unsupported.
        """
        options = validate_options(
            StudyOptions,
            study=study,
            preset=preset,
            env=create_env_reference(env),
            uneven=uneven,
            faithful=faithful,
        )
        return run_study(self.store, options, self.progress, self._trust)
