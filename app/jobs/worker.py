"""The process that runs one job: `python -m rlvisitor.app.jobs.worker WORKSPACE QUEUE_DIRECTORY JOB_ID`."""

import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.held_objects import set_code_scope
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import load_request
from rlvisitor.app.jobs.tasks import run_task
from rlvisitor.app.runtime.process_pool import exit_with_parent, skip_gc_at_exit
from rlvisitor.app.workflows.recording.log_search import limit_log_search
from rlvisitor.app.workspace import Workspace

# A small value, so that a job still progresses while a training run uses every core.
NICENESS = 5


def run_job(workspace_root: str, queue_directory: str, job_id: str) -> None:
    """Run a claimed job, and record its result or error in the queue."""
    job_queue = JobQueue(Path(queue_directory), max_running=0)
    job = job_queue.get(job_id)
    if job is None or job.supervisor_pid is None:
        return
    exit_with_parent(job.supervisor_pid)
    skip_gc_at_exit()
    if job.code_scope:
        set_code_scope(job.code_scope)
    # Page requests take priority over jobs. Child processes inherit the niceness.
    with suppress(psutil.AccessDenied):
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", NICENESS))
    try:
        workspace = Workspace(workspace_root, progress=partial(job_queue.report_progress, job_id))
        with limit_log_search(job.readable_directories):
            result = run_task(workspace, load_request(job.request_json))
        job_queue.finish(job_id, "done", result.message, result.result_params)
    except Exception as error:
        if not isinstance(error, VisitorError):
            traceback.print_exc()
        job_queue.finish(job_id, "failed", format_error(error))


if __name__ == "__main__":
    run_job(*sys.argv[1:])
