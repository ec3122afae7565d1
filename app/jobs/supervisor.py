"""The supervisor, which runs queued jobs in worker processes and enforces cancellation and timeouts."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from rlvisitor.app.jobs.job_queue import JobQueue

POLL_INTERVAL_SECONDS = 0.1


def run_queued_jobs(job_queue: JobQueue, workspace_root: Path) -> None:
    """Run queued jobs one after another, until none may start."""
    while job := job_queue.claim():
        command = [
            sys.executable,
            "-P",
            # Suppress the resource tracker's warning about semaphores leaked by a killed worker.
            "-Wignore:resource_tracker",
            "-m",
            "rlvisitor.app.jobs.worker",
            str(workspace_root),
            str(job_queue.directory),
            job.id,
        ]
        started_at = time.monotonic()
        # The worker's output goes to standard error, so that `serve --json` prints nothing else.
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2) as worker:
            try:
                while worker.poll() is None and (current := job_queue.get(job.id)) and current.is_active:
                    if job.timeout_minutes and time.monotonic() - started_at > 60 * job.timeout_minutes:
                        job_queue.finish(job.id, "failed", _format_timeout(job.timeout_minutes))
                    with suppress(subprocess.TimeoutExpired):
                        worker.wait(POLL_INTERVAL_SECONDS)
            finally:
                # The worker's child processes exit with it.
                worker.kill()
        # This has no effect if the worker recorded its own result.
        job_queue.finish(job.id, "failed", _format_worker_exit(worker.returncode))


def _format_timeout(timeout_minutes: float) -> str:
    return f"The job exceeded its timeout (max_job_minutes={timeout_minutes:g}). Finished episodes were kept."


def _format_worker_exit(return_code: int) -> str:
    if return_code < 0:
        cause = f"was killed by signal {-return_code}, perhaps for lack of memory"
    else:
        cause = f"exited with code {return_code}"
    return f"The worker {cause}. Finished episodes were kept."
