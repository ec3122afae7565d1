"""Jobs that a page submits automatically, because a result that it must display is missing."""

import json

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.jobs.job_queue import Job, JobQueue
from rlvisitor.app.jobs.requests import JobRequest, PolicyDiffRequest
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.cache.io.ids import make_id


class OnDemandJobs:
    """Idempotent job submission: no server process resubmits a job that failed or was cancelled."""

    def __init__(self, job_queue: JobQueue) -> None:
        self._job_queue = job_queue

    def ensure(self, request: JobRequest, title: str, inputs: object = "") -> Job:
        """Return the job for `request` and `inputs`, submitting it if there is none.

        Args:
            request: The work to do.
            title: The job's title in the job tray.
            inputs: A JSON value that identifies the data that the job reads. If it changes, an ended job
                is submitted again.

        Returns:
            The job in its current state. If the submission is rejected, a failed job that is not queued.
        """
        idempotency_key = make_id("", json.dumps([request.model_dump_json(), inputs]).encode())
        try:
            return self._job_queue.submit(request, title, idempotency_key=idempotency_key)
        except VisitorError as error:
            return Job.from_request(request, title).model_copy(
                update={"state": "failed", "message": str(error)}
            )

    def ensure_policy_diff(self, embedded_steps: EmbeddedSteps) -> Job | None:
        """Return the environment's policy diff job, or None while a recording is still adding episodes."""
        if self._job_queue.is_recording():
            return None
        inputs = (len(embedded_steps.table), [agent.id for agent in embedded_steps.comparable_agents])
        return self.ensure(PolicyDiffRequest(env_key=embedded_steps.environment.key), "Policy diff", inputs)
