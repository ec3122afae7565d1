"""The critical step of a failed episode."""

from pathlib import Path

from rlvisitor.app.workflows.common.validation import IdLike, reject_unknown_options, validate_options
from rlvisitor.app.workflows.comparison.what_if import build_divergence_clip, execute_what_if, plan_what_if
from rlvisitor.app.workflows.critical_step.planning import CriticalStepRequest, plan_critical_step
from rlvisitor.app.workflows.critical_step.result import CriticalStepResult
from rlvisitor.app.workflows.critical_step.search import find_critical_step
from rlvisitor.app.workflows.summaries.clips import save_divergence_clips
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase


class CriticalStepMethods(WorkspaceBase):
    @reject_unknown_options
    def critical_step(
        self,
        episode_id: IdLike,
        out: str | Path | None = None,
        *,
        life: int | None = None,
        hold: int | None = None,
        horizon: int | None = None,
        exhaustive: bool = False,
    ) -> CriticalStepResult:
        """Find the last step at which another action, briefly held, avoids an episode's failure.

        Args:
            episode_id: An episode that failed, timed out or lost a life.
            out: A .gif or .mp4 file to also save the rescued branch to, beside the recording.
            life: The lost life to analyse, from 1. Defaults to the episode's outcome if that is a failure or
                a timeout, and else to its last lost life.
            hold: The number of steps for which an action is forced. Defaults to each of 10, 3 and 1. A long
                episode is first searched with 5 alone.
            horizon: The number of steps after the recorded failure within which a branch must not fail.
                Defaults to 100 in a survival task and for a life, and else to 1,000.
            exhaustive: Whether to test every step after the critical one.

        Returns:
            The step `t`, which is None if none was found, its `action` and `hold`, and the rescue `curve`.

        Raises:
            VisitorError: If an option is invalid, the episode did not fail or cannot be replayed, or the
                workspace lacks the agent's network.
        """
        request = validate_options(
            CriticalStepRequest,
            episode=episode_id,
            life=life,
            hold=hold,
            horizon=horizon,
            exhaustive=exhaustive,
        )
        catalog = self._cache.get_catalog()
        plan = plan_critical_step(self.store, catalog, request)
        result = find_critical_step(self.store, plan, self.progress, self._trust)
        if out and (clip_request := result.clip_request):
            what_if_plan = plan_what_if(self.store, catalog, clip_request)
            execute_what_if(self.store, what_if_plan, self.progress, self._trust)
            save_divergence_clips([build_divergence_clip(what_if_plan)], expand_path(out))
        return result
