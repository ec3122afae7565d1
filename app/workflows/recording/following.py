"""Following of trainings that are still running."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from rlvisitor.analysis.agents.sb3 import hub
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.warning_capture import collect_warnings
from rlvisitor.app.workflows.recording.checkpoint_follower import CheckpointFollower, FollowTarget
from rlvisitor.app.workflows.recording.log_import import import_agent_logs
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.store import Store

POLL_INTERVAL_SECONDS = 1.0
# The sleep is at least this multiple of a poll's CPU time, so that large logs leave the cores to training.
SLEEP_FACTOR = 9
MAX_SLEEP_SECONDS = 30.0


class FollowWarning(UserWarning):
    """The first occurrence of a `RecordingNotice` while following. A command prints it at once."""


class FollowOptions(FrozenModel):
    """Whether `record` follows, and for how long."""

    follow: bool = False
    idle_timeout: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Following ends after this many seconds in which no file has changed."""


class FollowResult(NamedTuple):
    agent_ids: list[str]
    problems: list[str]
    """A message for each file that was not recorded."""
    stop_reason: Literal["idle", "timeout", "interrupt"]


def resolve_followed_path(store: Store, source: object) -> Path:
    """Return `source` as an absolute path. It need not exist, but its parent must.

    Raises:
        VisitorError: If `source` is not such a path.
    """
    if (
        not isinstance(source, str | Path)
        or str(source).startswith(hub.HUB_PREFIX)
        or store.has_agent(str(source))
    ):
        raise VisitorError("`follow` (--follow) requires the path that a training saves its checkpoints to.")
    if not (path := Path(source).expanduser().absolute()).parent.is_dir():
        raise VisitorError(f"Cannot follow {path}: there is no directory {path.parent}.")
    return path


def poll_followers(store: Store, followers: Sequence[CheckpointFollower]) -> bool:
    """Record new checkpoints and import changed logs. Return whether any file is changing."""
    repository = RunScalarRepository(store)
    revision = repository.get_revision()
    change_flags = [follower.poll_changes() for follower in followers]
    import_agent_logs(
        store, dict(item for follower in followers for item in follower.find_log_files().items())
    )
    # A run's logs can be outside its directory.
    return any(change_flags) or repository.get_revision() != revision


def follow_trainings(
    store: Store,
    targets: Sequence[FollowTarget],
    idle_timeout: float | None = None,
    progress: Progress = ignore_progress,
    trust: bool = False,
    timeout: float | None = None,
) -> FollowResult:
    """Record the checkpoints and logs of `targets` as they appear, until Ctrl-C or a timeout.

    Args:
        idle_timeout: The number of seconds without a change of any file after which to stop.
        timeout: The number of seconds after which no further poll starts.
    """
    followers = [CheckpointFollower(store, target, progress, trust) for target in targets]
    issued_notices: set[str] = set()
    start_time = change_time = time.monotonic()

    def build_result(stop_reason: Literal["idle", "timeout", "interrupt"]) -> FollowResult:
        agent_ids = dict.fromkeys(agent_id for follower in followers for agent_id in follower.agent_ids)
        problems = dict.fromkeys(text for follower in followers for text in follower.problems.values())
        return FollowResult([*agent_ids], [*problems], stop_reason)

    try:
        while True:
            cpu_time = time.thread_time()
            with collect_warnings(RecordingNotice) as notices:
                is_changing = poll_followers(store, followers)
            for notice in dict.fromkeys(notices):
                if notice not in issued_notices:
                    issued_notices.add(notice)
                    warnings.warn(notice, FollowWarning, stacklevel=2)
            now = time.monotonic()
            if is_changing:
                change_time = now
            elif idle_timeout is not None and now - change_time >= idle_timeout:
                return build_result("idle")
            if timeout is not None and now - start_time >= timeout:
                return build_result("timeout")
            progress(_format_status(build_result("idle")), 0.0)
            sleep_seconds = min(SLEEP_FACTOR * (time.thread_time() - cpu_time), MAX_SLEEP_SECONDS)
            time.sleep(max(POLL_INTERVAL_SECONDS, sleep_seconds))
    except KeyboardInterrupt:
        return build_result("interrupt")


def _format_status(result: FollowResult) -> str:
    counts = [format_count(len(result.agent_ids), "checkpoint")] if result.agent_ids else []
    counts += [f"{format_count(len(result.problems), 'file')} skipped"] if result.problems else []
    return f"Following: {', '.join(counts)}" if counts else "Waiting for a checkpoint"
