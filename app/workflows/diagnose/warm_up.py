"""The first steps on each worker, which show whether the simulator runs, and how fast."""

import math
from dataclasses import replace

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.runtime.process_pool import MAX_DEFAULT_WORKERS
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import MIN_STEP_CAP, PILOT_SEED_COUNT
from rlvisitor.app.workflows.diagnose.slots import Slot
from rlvisitor.app.workflows.diagnose.trial_playing import TrialTask
from rlvisitor.app.workflows.recording.isolated_recording import WORKSPACE_ERRORS


def warm_up_workers(context: ExperimentContext) -> ExperimentContext:
    """Load the agent in each worker, and time a step. Return `context`, with the simulator's error if any.

    Raises:
        VisitorError: If the simulator fails, and the agent has no stored episodes to diagnose instead.
    """
    if context.rollout_error:
        return context
    if error := _find_simulator_error(context):
        if not context.list_stored_episodes(context.baseline):
            raise VisitorError(error)
        return replace(context, simulator_error=error)
    variant = context.baseline.with_settings(step_cap=MIN_STEP_CAP)
    sample = context.play_variant(variant, range(PILOT_SEED_COUNT))
    if sample.trials and (seconds := context.get_episode_seconds(variant)):
        context.pool.step_seconds = seconds / float(sample.lengths.mean())
    return context


def _find_simulator_error(context: ExperimentContext) -> str | None:
    """Play one step on each worker, so that it has loaded the agent, and return why that failed."""
    trial_task = TrialTask(context.baseline.with_settings(step_cap=1), [0], None, math.inf)

    def play_step(slot: Slot) -> None:
        if error := slot.play_trials(trial_task).error:
            raise VisitorError(error)

    task_count = min(context.scheduler.slot_count, MAX_DEFAULT_WORKERS)
    try:
        context.scheduler.run_tasks(context.share, iter([play_step] * task_count))
    except WORKSPACE_ERRORS:
        raise
    except VisitorError as error:
        return str(error)
    return None
