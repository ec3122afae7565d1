"""Calls in a worker process that is ended if it stalls, even inside native code that holds the GIL."""

import faulthandler
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from rlvisitor.app.runtime.process_pool import PersistentWorker, WorkerDiedError

# Restarting the timer starts a thread, which costs more than a simulator step.
MIN_RESTART_INTERVAL_SECONDS = 0.25


class WorkerStalledError(WorkerDiedError):
    """A worker process was ended because it sent no heartbeat within the timeout."""


class _Watchdog:
    """A timer that writes the traceback to `report_file` and ends this process."""

    def __init__(self, report_file: TextIO, timeout_seconds: float) -> None:
        self._report_file, self._timeout_seconds = report_file, timeout_seconds
        self._next_restart_time = 0.0

    def send_heartbeat(self) -> None:
        if (now := time.monotonic()) >= self._next_restart_time:
            self._next_restart_time = now + MIN_RESTART_INTERVAL_SECONDS
            faulthandler.dump_traceback_later(
                self._timeout_seconds + MIN_RESTART_INTERVAL_SECONDS, file=self._report_file, exit=True
            )


def call_with_watchdog[Result](
    worker: PersistentWorker, timeout_seconds: float, function: Callable[..., Result], *arguments: object
) -> Result:
    """Return `function(*arguments, send_heartbeat)` from `worker`. The first heartbeat starts the timeout.

    Raises:
        WorkerStalledError: If `timeout_seconds` pass without a heartbeat.
        WorkerDiedError: If the process ends for another reason.
    """
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        report_path = Path(directory, "traceback.txt")
        try:
            result: Result = worker(
                _run_with_watchdog, os.getpid(), report_path, timeout_seconds, function, *arguments
            )
        except WorkerDiedError as error:
            if report_path.exists() and report_path.stat().st_size:
                raise WorkerStalledError(f"The worker stalled for {timeout_seconds:g} seconds.") from error
            raise
    return result


def _run_with_watchdog[Result](
    caller_pid: int,
    report_path: Path,
    timeout_seconds: float,
    function: Callable[..., Result],
    *arguments: object,
) -> Result:
    if os.getpid() == caller_pid:
        # The call needs an object of the caller's process, which must not be ended.
        return function(*arguments, lambda: None)
    with report_path.open("w", encoding="utf-8") as report_file:
        try:
            return function(*arguments, _Watchdog(report_file, timeout_seconds).send_heartbeat)
        finally:
            faulthandler.cancel_dump_traceback_later()
