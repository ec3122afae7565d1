"""Scheduling of the jobs that create or update the displayed embedding."""

from contextlib import suppress

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import AuxiliaryEmbeddingsRequest, EmbeddingUpdateRequest, JobRequest
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps


class EmbeddingUpdateScheduler:
    """A scheduler of embedding jobs that does not resubmit a failed or cancelled attempt."""

    def __init__(self, job_queue: JobQueue, read_only: bool) -> None:
        self._job_queue, self._read_only = job_queue, read_only
        self._attempt_keys: dict[object, str] = {}

    def schedule_update(self, embedded_steps: EmbeddedSteps, with_features: bool = False) -> bool:
        """Submit a job if the embedding is missing, is a preview or lacks episodes.

        Args:
            embedded_steps: The displayed steps and their embedding.
            with_features: If True, missing PCA features also need a job.

        Returns:
            True if a job for the environment's embeddings is active or will be submitted later.
        """
        env_key, spec = embedded_steps.environment.key, embedded_steps.embedding
        target = (env_key, spec.id if spec else embedded_steps.requested_settings)
        if spec and not (
            embedded_steps.pending_episode_count
            or spec.is_preview
            or (with_features and embedded_steps.is_missing_features)
        ):
            if not embedded_steps.is_missing_features:
                for finished_target in (target, (env_key, None), (env_key, spec.settings)):
                    self._attempt_keys.pop(finished_target, None)
            return False
        if self._read_only:
            return False
        jobs = self._job_queue.list_jobs()
        active_jobs = [job for job in jobs if job.is_active]
        is_recording = any(job.is_active_recording for job in active_jobs)
        # An update takes a CPU core from the recording, so wait until the episode count has doubled.
        if is_recording and 2 * embedded_steps.pending_episode_count < len(embedded_steps.table.episodes):
            return True
        if any(job.target_env == env_key for job in active_jobs):
            return True
        attempt_key = repr((target, len(embedded_steps.table), is_recording, self._job_queue.retry_count))
        # Another server process may have submitted the cancelled job.
        if self._attempt_keys.get(target) == attempt_key or any(
            (job.attempt_key, job.state) == (attempt_key, "cancelled") for job in jobs
        ):
            return False
        request: JobRequest
        if settings := embedded_steps.requested_settings:
            request = AuxiliaryEmbeddingsRequest(env_key=env_key, requested_settings=(settings,))
            title = settings.title
        else:
            request = EmbeddingUpdateRequest(
                env_key=env_key, embedding_id=spec.id if spec else None, is_final=not is_recording
            )
            title = f"Map of {embedded_steps.environment.title}"
        # If the queue is full, the embedding is rendered as it is. This is called again when a job ends.
        with suppress(VisitorError):
            self._job_queue.submit(request, title, attempt_key=attempt_key)
            self._attempt_keys[target] = attempt_key
        return True

    def schedule_auxiliary_embeddings(self, env: str, requested_settings: list[EmbeddingSettings]) -> None:
        """Submit one job that creates an auxiliary embedding for each of `requested_settings`."""
        request = AuxiliaryEmbeddingsRequest(env_key=env, requested_settings=tuple(requested_settings))
        self._job_queue.submit(request, requested_settings[0].title)
