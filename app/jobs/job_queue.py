"""The job queue of one workspace, shared on disk by every server process, supervisor and worker.

Every supervisor imports this module. It therefore stores requests as JSON, without importing their models.
"""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import diskcache
from pydantic import BaseModel, Field

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.held_objects import CodeScope
from rlvisitor.app.runtime.process_pool import is_running

if TYPE_CHECKING:
    from rlvisitor.app.jobs.requests import JobRequest

# Part of the queue's directory name. Increment it when stored jobs change, since queued jobs never expire.
QUEUE_FORMAT = 2
MAX_ACTIVE_JOBS = 50
ENDED_JOB_TTL_SECONDS = 3600
# After this, another page may start the supervisor. Dash drops a poll's response if a newer poll has begun.
SUPERVISOR_START_TIMEOUT_SECONDS = 2

RECORDING_TASKS = ("demo", "record", "record_more", "stress_test", "checks", "diagnose")

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Job(BaseModel):
    """A request with its scheduling state, as stored in the queue."""

    task: str
    request_json: str
    """The serialised `JobRequest`, which `load_request` loads."""
    target_env: str | None = None
    title: str
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    submitted_at: float = Field(default_factory=time.time)
    state: JobState = "queued"
    message: str = "Waiting to start"
    progress: float = 0.0
    result_params: dict[str, str] = Field(default_factory=dict)
    supervisor_pid: int | None = None
    ended_at: float | None = None
    idempotency_key: str = ""
    """For an on-demand job, a hash of its request and inputs, which blocks resubmission after it ends."""
    attempt_key: str = ""
    """For an embedding update, which may be needed again after it ends, the state at submission."""
    is_dismissed: bool = False
    timeout_minutes: float | None = None
    readable_directories: tuple[Path, ...] = ()
    """The directories in which the job may search for a run's logs."""
    code_scope: CodeScope | None = None
    """The user's code that the submitting dashboard allows."""

    @classmethod
    def from_request(cls, request: JobRequest, title: str) -> Self:
        return cls(
            task=request.task,
            request_json=request.model_dump_json(),
            target_env=request.target_env,
            title=title,
        )

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def is_active_recording(self) -> bool:
        return self.is_active and self.task in RECORDING_TASKS


class JobQueue:
    """A first-in, first-out queue of jobs in a disk cache.

    Args:
        directory: The cache's directory.
        max_running: The number of jobs that may run at once.
        check_request: Called for each submission. Raises `VisitorError` to reject the request.
        timeout_minutes: The timeout of the jobs that this object submits, or None for no timeout.
        readable_directories: The `Job.readable_directories` of those jobs.
        code_scope: The user's code that those jobs may run.
    """

    def __init__(
        self,
        directory: Path,
        max_running: int,
        check_request: Callable[[JobRequest], None] = lambda request: None,
        timeout_minutes: float | None = None,
        readable_directories: Sequence[Path] = (),
        code_scope: CodeScope | None = None,
    ) -> None:
        self._readable_directories = tuple(readable_directories)
        self._code_scope = code_scope
        self._check_request = check_request
        self._timeout_minutes = timeout_minutes
        self.directory = directory
        self.max_running = max_running
        self._cache = diskcache.Cache(str(directory))
        self._signals = diskcache.Cache(str(directory / "signals"))

    def __reduce__(self) -> tuple[type[JobQueue], tuple[Path, int]]:
        return JobQueue, (self.directory, self.max_running)

    def list_jobs(self) -> list[Job]:
        """Return all jobs, oldest first, after failing those whose supervisor has died."""
        jobs = (self._fail_if_orphaned(job) for job_id in list(self._cache) if (job := self.get(job_id)))
        return sorted(filter(None, jobs), key=lambda job: job.submitted_at)

    def get(self, job_id: str) -> Job | None:
        job_json = self._cache.get(job_id)
        return None if job_json is None else Job.model_validate_json(job_json)

    def has_active_job(self, request: JobRequest) -> bool:
        """Return whether a job for an equal request is queued or running."""
        request_json = request.model_dump_json()
        return any(job.is_active and job.request_json == request_json for job in self.list_jobs())

    def is_recording(self) -> bool:
        """Return whether a job that records episodes is queued or running."""
        return any(job.is_active_recording for job in self.list_jobs())

    def submit(
        self,
        request: JobRequest,
        title: str,
        *,
        job_id: str | None = None,
        idempotency_key: str = "",
        attempt_key: str = "",
    ) -> Job:
        """Queue a job for `request`, unless it duplicates an existing job.

        Args:
            request: The work to do. An active job with an equal request is a duplicate.
            title: The job's title in the job tray.
            job_id: The job's id. Default: a random id.
            idempotency_key: If not empty, a job with the same key is a duplicate, even if it has ended.
            attempt_key: See `Job.attempt_key`.

        Returns:
            The new job, or the existing job that it duplicates.

        Raises:
            VisitorError: If `check_request` rejects the request, or `MAX_ACTIVE_JOBS` jobs are active.
        """
        self._check_request(request)
        job = Job.from_request(request, title)
        job.id = job_id or job.id
        job.idempotency_key, job.attempt_key = idempotency_key, attempt_key
        job.timeout_minutes = self._timeout_minutes
        job.readable_directories = self._readable_directories
        job.code_scope = self._code_scope
        with self._cache.transact():
            for other in (jobs := self.list_jobs()):
                is_duplicate = other.is_active and other.request_json == job.request_json
                if is_duplicate or (job.idempotency_key and other.idempotency_key == job.idempotency_key):
                    return other
            if sum(other.is_active for other in jobs) >= MAX_ACTIVE_JOBS:
                raise VisitorError(
                    f"{MAX_ACTIVE_JOBS} jobs are already queued or running. Cancel some, or let them finish."
                )
            self._save(job)
            return job

    def claim(self) -> Job | None:
        """Mark the next job as running under this process and return it, or return None if none may start."""
        with self._cache.transact():
            job = self.find_next_job(self.list_jobs())
            if job:
                self._save(
                    job.model_copy(
                        update={"state": "running", "supervisor_pid": os.getpid(), "message": "Starting"}
                    )
                )
            return job

    def find_next_job(self, jobs: list[Job]) -> Job | None:
        """Return the oldest queued job, or None if there is none or `max_running` jobs are running."""
        if sum(job.state == "running" for job in jobs) >= self.max_running:
            return None
        return next((job for job in jobs if job.state == "queued"), None)

    def report_progress(self, job_id: str, message: str, progress: float) -> None:
        self._update_if_active(job_id, message=message, progress=progress)

    def finish(
        self, job_id: str, state: JobState, message: str, result_params: dict[str, str] | None = None
    ) -> None:
        """Set the job's final `state` and `message`. Does nothing if the job has already ended."""
        self._update_if_active(
            job_id, state=state, message=message, result_params=result_params or {}, ended_at=time.time()
        )

    def cancel(self, job_id: str) -> None:
        kept_items = "experiments" if (job := self.get(job_id)) and job.task == "diagnose" else "episodes"
        self.finish(job_id, "cancelled", f"Cancelled. Finished {kept_items} were kept.")

    def dismiss(self, job_id: str) -> None:
        """Hide an ended job from the job tray."""
        if (job := self.get(job_id)) and not job.is_active:
            self._save(job.model_copy(update={"is_dismissed": True}))

    def allow_retries(self, task: str | None = None) -> None:
        """Allow ended on-demand jobs to be submitted again: those of `task`, or all if it is None."""
        self._signals.incr("retries")
        with self._cache.transact():
            for job in self.list_jobs():
                if job.idempotency_key and not job.is_active and task in (None, job.task):
                    self._save(job.model_copy(update={"idempotency_key": ""}))

    @property
    def retry_count(self) -> int:
        """The number of calls of `allow_retries`, over all processes."""
        return int(self._signals.get("retries", 0))

    def claim_supervisor_start(self, jobs: list[Job]) -> bool:
        """Return whether the caller must start a supervisor. Only one caller per queued job gets True."""
        job = self.find_next_job(jobs)
        return job is not None and bool(
            self._signals.add(job.id, True, expire=SUPERVISOR_START_TIMEOUT_SECONDS)
        )

    def _fail_if_orphaned(self, job: Job) -> Job | None:
        if job.state != "running" or not job.supervisor_pid or is_running(job.supervisor_pid):
            return job
        with self._cache.transact():
            if job.idempotency_key and (current := self.get(job.id)) and current.is_active:
                # No user requested it, and a page that still needs the result resubmits it.
                self._cache.delete(job.id)
            self.finish(
                job.id, "failed", "The job's supervisor process was stopped. Finished episodes were kept."
            )
        return self.get(job.id)

    def _update_if_active(self, job_id: str, **fields: Any) -> None:
        with self._cache.transact():
            if (job := self.get(job_id)) and job.is_active:
                self._save(job.model_copy(update=fields))

    def _save(self, job: Job) -> None:
        self._cache.set(
            job.id, job.model_dump_json(), expire=None if job.is_active else ENDED_JOB_TTL_SECONDS
        )
