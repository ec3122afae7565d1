"""The dependencies that the pages and routes of one dashboard share."""

import sys
from pathlib import Path

from flask import request

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.held_objects import CodeScope, get_code_scope
from rlvisitor.analysis.outcomes.builtin_domains import BUILTIN_DOMAINS
from rlvisitor.app.context.permissions import Permissions
from rlvisitor.app.context.poll_throttle import PollThrottle
from rlvisitor.app.demos import DEFAULT_DEMO
from rlvisitor.app.jobs.actions import stop_or_cancel_job, submit_demo
from rlvisitor.app.jobs.embedding_updates import EmbeddingUpdateScheduler
from rlvisitor.app.jobs.job_queue import QUEUE_FORMAT, JobQueue
from rlvisitor.app.jobs.on_demand import OnDemandJobs
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.explore.labels import Labels
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.app.workflows.outcomes.domain_loading import find_domain
from rlvisitor.app.workspace import Workspace
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.ids import make_id

USER_ENVIRON_KEY = "rlvisitor.user"
MAX_AUTHOR_LENGTH = 200
WORKER_TIMEOUT_SECONDS = 600


class DashboardContext:
    """The settings, workspace, workers and job queue of one dashboard.

    Attributes:
        worker: The process for model work that a request waits for, such as an attribution or a report.
        feedback_worker: The process for feedback sessions, so that `worker`'s tasks never delay playback.
        dashboard_id: An id that distinguishes the dashboards of one process.
        uploads: The directory that holds uploaded files until they are imported.
        domains: The Outcomes domains, by name.
        domain_references: For each domain name, the reference that `find_domain` loads it from.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.prefix = settings, settings.prefix
        # A request's thread must not run an object of this process, whose global RNGs it would reseed.
        scope = CodeScope(
            directory=get_code_scope().directory,
            allowed_envs=settings.environments,
            search_paths=tuple(map(str, sys.path)) if settings.environments else (),
            can_delegate=False,
        )
        self.worker = PersistentWorker(timeout_seconds=WORKER_TIMEOUT_SECONDS, scope=scope)
        self.feedback_worker = PersistentWorker(timeout_seconds=WORKER_TIMEOUT_SECONDS, scope=scope)
        # Frames are replayed in a third process, or they would wait whenever `worker` imports torch.
        self._frame_worker = PersistentWorker(timeout_seconds=WORKER_TIMEOUT_SECONDS, scope=scope)
        self.workspace = Workspace(settings.workspace, run=self._frame_worker)
        self.store = self.workspace.store
        self.workspace_cache = WorkspaceCache(self.store, self.worker, throttle_reloads=True)
        self.dashboard_id = make_id("", bytes(self.store.root), self.prefix.encode())
        workspace_hash = make_id("", bytes(self.store.root))
        self.uploads = Staging(settings.cache / "uploads" / workspace_hash)
        self.permissions = Permissions(settings, self.store.root, self.uploads.directory)
        self.job_queue = JobQueue(
            settings.cache / "jobs" / f"{workspace_hash}-v{QUEUE_FORMAT}",
            settings.max_jobs,
            self.permissions.check_job,
            settings.max_job_minutes,
            self.permissions.readable_roots,
            scope,
        )
        self._is_first_demo_pending = settings.demo and not settings.read_only
        self.embedding_updates = EmbeddingUpdateScheduler(self.job_queue, settings.read_only)
        self.poll_throttle = PollThrottle()
        self.on_demand_jobs = OnDemandJobs(self.job_queue)
        # Domains are trusted, since only the operator can name them. A page cannot.
        references = (*settings.domains, *BUILTIN_DOMAINS)
        domains_by_reference = {reference: find_domain(reference, trust=True) for reference in references}
        self.domains = {domain.name: domain for domain in domains_by_reference.values()}
        self.domain_references = {
            domain.name: reference for reference, domain in domains_by_reference.items()
        }

    def close_workers(self) -> None:
        """Kill the processes that serve requests. Jobs are not affected."""
        for worker in (self.worker, self.feedback_worker, self._frame_worker):
            worker.close()

    def get_author(self) -> str:
        """Return the requesting user's name, as given by the host application or web server, or ""."""
        return str(request.environ.get(USER_ENVIRON_KEY) or request.remote_user or "")[:MAX_AUTHOR_LENGTH]

    def get_writable_labels(self) -> Labels:
        """Return the labels with the requesting user as their author.

        Raises:
            VisitorError: If the dashboard is read-only.
        """
        self.permissions.check_writable()
        return Labels(self.store, self.get_author())

    def cancel_job(self, job_id: str) -> None:
        """Stop or cancel a job.

        Raises:
            VisitorError: If the dashboard is read-only.
        """
        self.permissions.check_writable()
        stop_or_cancel_job(self.job_queue, self.store, job_id)

    def submit_first_demo(self) -> None:
        """On the first call, submit the default demo if the `demo` setting is on and the workspace is new."""
        if self._is_first_demo_pending and not self.store.exists:
            submit_demo(self.job_queue, DEFAULT_DEMO)
        self._is_first_demo_pending = False

    def is_upload(self, path: Path) -> bool:
        """Return whether `path` is a file that the upload route stored."""
        return path.resolve().parent.parent == self.uploads.directory.resolve()

    def get_frame_url(self, episode: EpisodeInfo, t: int) -> str | None:
        """Return the URL of the frame at step `t`, or None if the episode has no frames."""
        return None if episode.no_frames_reason else f"{self.prefix}media/frame/{episode.id}/{t}.png"
