"""Job supervisors as Dash background callbacks.

Every supervisor process imports this module, so its imports must stay light.
"""

import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dill
import diskcache
from dash import Dash, DiskcacheManager, Input, Output, dcc

from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.supervisor import run_queued_jobs
from rlvisitor.app.runtime.process_pool import exit_with_parent

# A result stays unread if its page was closed before the supervisor ended.
RESULT_TTL_SECONDS = 24 * 3600


class FreshProcessManager(DiskcacheManager):
    """A background callback manager that starts a new interpreter instead of forking.

    A fork of a threaded server inherits the locks that were held at that moment, and a fork of a host
    application that has run torch or imported umap can hang or crash.
    """

    def call_job_fn(self, key: str, job_fn: Callable[..., None], args: Any, context: Any) -> int:
        """Run `job_fn` in a new process, and return its pid."""
        from rlvisitor.app.runtime.process_context import ChildLokyProcess

        # Supervisors report progress through the job queue, so Dash's progress key is never used.
        progress_key = None
        # Dash's job function is a closure, which dill can pickle and loky's pickler cannot.
        pickled_call = dill.dumps(partial(job_fn, key, progress_key, args, context, RESULT_TTL_SECONDS))
        process = ChildLokyProcess(target=_run_pickled_call, args=(pickled_call, os.getpid()), daemon=True)
        process.start()
        return int(process.pid)


def _run_pickled_call(pickled_call: bytes, server_pid: int) -> None:
    # Jupyter interrupts a cell by signalling the kernel's process group. The job's worker inherits this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(server_pid)
    dill.loads(pickled_call)()


class SupervisorSlots:
    """One background callback for each job that may run at once.

    Dash kills a background callback that is triggered again, so a slot is only started while it is idle.
    """

    def __init__(self, app: Dash, dashboard_id: str, job_queue: JobQueue, workspace_root: Path) -> None:
        # Dash distinguishes the background functions of two apps only by their output ids.
        self.names = [f"slot-{dashboard_id}-{index}" for index in range(job_queue.max_running)]
        manager = FreshProcessManager(diskcache.Cache(str(job_queue.directory / "dash")))  # type: ignore[no-untyped-call]
        for name in self.names:
            app.callback(
                Output(f"{name}-ended", "data"),
                Input(f"{name}-start", "data"),
                running=[(Output(f"{name}-busy", "data"), True, False)],
                background=True,
                manager=manager,
                interval=250,
                prevent_initial_call=True,
            )(_build_supervisor_callback(job_queue, workspace_root))

    @property
    def stores(self) -> list[dcc.Store]:
        """The stores that the layout must contain."""
        return [dcc.Store(f"{name}-{role}") for name in self.names for role in ("start", "busy", "ended")]


def _build_supervisor_callback(
    job_queue: JobQueue, workspace_root: Path
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def run_supervisor(trigger: dict[str, Any]) -> dict[str, Any]:
        run_queued_jobs(job_queue, workspace_root)
        return trigger

    return run_supervisor
