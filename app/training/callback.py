"""`rlvisitor.VisitorCallback`, which records checkpoints while Stable-Baselines3 trains."""

import warnings
from itertools import count
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.envs.introspection import unwrap_vector_env
from rlvisitor.app.training.scalar_writer import ScalarWriter
from rlvisitor.app.workspace import Workspace, as_workspace
from rlvisitor.cache.run_names import reserve_run_name


class VisitorCallback(BaseCallback):
    """An SB3 callback that stores checkpoints in a workspace and records evaluation episodes of each.

    It records before training, every `every` timesteps, and after the last update. All checkpoints are
    evaluated on the same seeds. After the first checkpoint, a recording failure is a warning and training
    continues. Every scalar that the model's logger dumps is stored with the run, for `Workspace.metrics`.

    Args:
        workspace: A `Workspace`, or its directory.
        eval_env: The evaluation environment: an id, an instance, a factory or a `DummyVecEnv`. It must not be
            a training environment.
        every: The interval between checkpoints, in timesteps summed over all training environments.
        episodes: The number of evaluation episodes per checkpoint.
        name: The run name. By default each training is a new run: "PPO 1", "PPO 2" and so on.
        **options: Further options of `Workspace.record`, such as `greedy` or `max_steps`.

    Raises:
        VisitorError: If `every` is less than 1. `model.learn` raises it if `eval_env` is a training
            environment, or if the first checkpoint cannot be recorded.
    """

    def __init__(
        self,
        workspace: Workspace | str | Path,
        eval_env: Any,
        every: int = 50_000,
        episodes: int = 5,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if every < 1:
            raise VisitorError(f"`every` must be at least 1 timestep, got {every}.")
        self._workspace = as_workspace(workspace)
        self._eval_env = eval_env
        self._every = every
        self._name = name
        self._has_default_name = not name
        self._options = {"episodes": episodes, **options}
        self._recorded_at: tuple[int, object] | None = None
        self._run_id = ""
        self._scalar_writer: ScalarWriter | None = None

    def _on_training_start(self) -> None:
        training_envs = getattr(self.training_env.unwrapped, "envs", ())
        eval_env = unwrap_vector_env(self._eval_env).env
        if any(env.unwrapped is getattr(eval_env, "unwrapped", None) for env in training_envs):
            raise VisitorError(
                "`eval_env` is a training environment, and recording in it would disturb training. "
                "Pass a separate instance."
            )
        if self._has_default_name and self._recorded_at and self.model.num_timesteps < self._recorded_at[0]:
            # The step count has restarted, with another model or another call of `learn`.
            self._name = None
        if not self._run_id:
            # The first checkpoint of an earlier call of `learn` has failed.
            self._recorded_at = None
        # Let errors propagate here, so that invalid options fail before training starts.
        self._record_checkpoint()
        self._close_scalar_writer()
        self._scalar_writer = ScalarWriter(self._workspace.store, self._run_id, self.model)

    def _on_step(self) -> bool:
        if self._scalar_writer:
            self._scalar_writer.update()
        is_due = self._recorded_at and self.num_timesteps // self._every > self._recorded_at[0] // self._every
        if is_due and not self._is_last_step():
            self._record_or_warn()
        return True

    def _is_last_step(self) -> bool:
        """Return whether only the last update remains, after which `_on_training_end` records this step."""
        if self.num_timesteps < self.model._total_timesteps:
            return False
        # An on-policy algorithm completes its rollout past `total_timesteps`.
        rollout_steps = self.locals.get("n_rollout_steps")
        return rollout_steps is None or bool(self.locals["n_steps"] + 1 == rollout_steps)

    def _on_rollout_end(self) -> None:
        # The logger is dumped next, and another callback may have replaced it during the last step.
        if self._scalar_writer:
            self._scalar_writer.update()

    def _on_training_end(self) -> None:
        self._close_scalar_writer()
        self._record_or_warn()

    def _close_scalar_writer(self) -> None:
        if self._scalar_writer:
            self._scalar_writer.close()
        self._scalar_writer = None

    def _record_or_warn(self) -> None:
        try:
            self._record_checkpoint()
        except Exception as error:
            warnings.warn(
                f"The checkpoint was not recorded; training continues: {format_error(error)}", stacklevel=2
            )

    def _record_checkpoint(self) -> None:
        state = (self.model.num_timesteps, self.model._n_updates)
        if state == self._recorded_at:
            return
        self._recorded_at = state
        if self._name:
            self._record_into_run(self._name)
            return
        candidates = (f"{type(self.model).__name__} {number}" for number in count(1))
        with reserve_run_name(self._workspace.store, candidates) as name:
            self._record_into_run(name)
        self._name = name

    def _record_into_run(self, name: str) -> None:
        [agent] = self._workspace.record(self.model, self._eval_env, name=name, **self._options)
        self._run_id = agent.run_id
