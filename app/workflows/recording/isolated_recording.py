"""Recording of an episode whose simulator may crash or hang, without ending the recording of others."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import (
    AgentDeletedError,
    DiskFullError,
    NotWritableError,
    ReplayConflictError,
    format_error,
    wrap_load_errors,
)
from rlvisitor.app.runtime.process_pool import PersistentWorker, WorkerDiedError
from rlvisitor.app.runtime.watchdog import WorkerStalledError, call_with_watchdog
from rlvisitor.app.workflows.recording.episode_recording import load_store_and_agent, record_seed
from rlvisitor.app.workflows.recording.episode_tasks import EpisodeTask

# These are errors of the workspace, and no result of the simulator.
WORKSPACE_ERRORS = (AgentDeletedError, DiskFullError, NotWritableError, ReplayConflictError)
MAX_ERROR_LENGTH = 500


def record_isolated(
    worker: PersistentWorker, root: Path, task: EpisodeTask, trust: bool, timeout_seconds: float
) -> EpisodeInfo | str:
    """Record `task` in `worker`, and return the episode, or else a message on how the simulator failed.

    Args:
        timeout_seconds: The limit for one step, and for the creation and reset of the simulator.

    Raises:
        VisitorError: If the agent does not load, or for one of `WORKSPACE_ERRORS`.
    """
    try:
        return call_with_watchdog(worker, timeout_seconds, _record_task, root, task, trust)
    except WorkerDiedError as error:
        return describe_worker_death([task.seed], error, timeout_seconds)


def describe_worker_death(seeds: Sequence[int], error: WorkerDiedError, timeout_seconds: float) -> str:
    """Say how the simulator ended the process that played `seeds`."""
    prefix = f"On seed {seeds[0]}" if len(seeds) == 1 else f"On one of the seeds {seeds[0]} to {seeds[-1]}"
    if isinstance(error, WorkerStalledError):
        return f"{prefix}, the simulator hung: no step within {timeout_seconds:g} s (--timeout)."
    return f"{prefix}, the simulator's process crashed, or ran out of memory."


def describe_simulator_error(seed: int, error: BaseException) -> str:
    """Say how the simulator failed. If `error` or its cause is one of `WORKSPACE_ERRORS`, raise that."""
    cause = error.__cause__ or error
    if workspace_error := next((item for item in (error, cause) if isinstance(item, WORKSPACE_ERRORS)), None):
        raise workspace_error from None
    return f"On seed {seed}, the simulator failed: {format_error(cause)}"[:MAX_ERROR_LENGTH]


def _record_task(
    root: Path, task: EpisodeTask, trust: bool, send_heartbeat: Callable[[], None]
) -> EpisodeInfo | str:
    with wrap_load_errors(f"the agent {task.agent_id}"):
        load_store_and_agent(root, task.agent_id, trust)
    send_heartbeat()
    try:
        return record_seed(root, *task, trust, send_heartbeat)
    except (Exception, SystemExit) as error:
        return describe_simulator_error(task.seed, error)
