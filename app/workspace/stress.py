"""Stress tests."""

from collections.abc import Mapping
from typing import Any

from rlvisitor.analysis.diagnosis.stress_sweep import RawSweeps
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options
from rlvisitor.app.workflows.stress.options import DEFAULT_TIMEOUT_SECONDS, build_stress_options
from rlvisitor.app.workflows.stress.results import StressReport
from rlvisitor.app.workflows.stress.stress_test import run_stress_test
from rlvisitor.app.workspace.base import WorkspaceBase


class StressMethods(WorkspaceBase):
    """The method of `Workspace` that runs a stress test."""

    @reject_unknown_options
    def stress_test(
        self,
        agent: IdLike,
        perturbations: RawSweeps = None,
        *,
        other: IdLike | None = None,
        env_args: Mapping[str, Any] | str | None = None,
        episodes: int | None = None,
        greedy: bool | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> StressReport:
        """Play an agent under perturbations of several strengths, on the seeds 0, 1, ….

        Each strength is stored as a condition of the agent, and stored episodes are not played again.

        Args:
            agent: A stored agent that has a policy.
            perturbations: The strengths by name, such as `{"action-delay": [0, 2, 5], "env.g": [10, 12]}`,
                or texts such as "action-delay=0,2,5". A name alone selects its default strengths. Defaults to
                every built-in perturbation that fits.
            other: A second agent of the same environment, such as another checkpoint, to test alike.
            env_args: Arguments of the environment at every strength, added to the agent's own.
            episodes: The number of seeds per strength. Defaults to 20, or as many as start within 60 seconds.
            greedy: Whether actions are deterministic. Defaults as for `record`.
            timeout: The seconds without a step after which a simulator counts as hung.
            workers: The number of processes. Defaults to the CPU count, up to 8.
            scheduler: The address of a Dask scheduler, whose workers then play the episodes.

        Returns:
            The `results` of each strength, and the `curves` with their `breaking_points` and `sentence`. A
            strength at which the simulator crashed or hung has an `error`.

        Raises:
            VisitorError: Before any episode, if an agent cannot be run or a named perturbation does not fit.
        """
        options = build_stress_options(
            perturbations,
            env_args,
            episodes=episodes,
            greedy=greedy,
            timeout=timeout,
            workers=workers,
            scheduler=scheduler,
        )
        agent_ids = [get_id(item) for item in (agent, other) if item is not None]
        return run_stress_test(self.store, agent_ids, options, self.progress, self._trust)
