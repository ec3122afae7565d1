"""Worker processes that start a new interpreter and exit with their parent."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

import psutil

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.held_objects import (
    CodeScope,
    LocalObjectRequired,
    get_code_scope,
    has_local_objects,
    set_code_scope,
)
from rlvisitor.app.runtime.local_calls import DelegatingPool, call_locally

# One thread per worker avoids oversubscription, and makes the order of floating-point sums reproducible.
SINGLE_THREAD_VARIABLES = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
    ),
    "1",
)
# Simulators read their process environment: highway-env renders nothing under SDL_VIDEODRIVER=dummy.
# So a worker inherits the parent's, and adds no variable that selects a driver or a back end.
WORKER_VARIABLES = SINGLE_THREAD_VARIABLES | {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # Otherwise loky treats the memory of importing torch as a leak, and restarts a `PersistentWorker`.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}
MAX_DEFAULT_WORKERS = 8
IDLE_TIMEOUT_SECONDS = 600
PR_SET_PDEATHSIG = 1


class WorkerDiedError(VisitorError):
    """The process of a `PersistentWorker` ended during a call."""


def exit_with_parent(parent_pid: int) -> None:
    """Make this process exit soon after the process `parent_pid` exits, even by SIGKILL.

    The parent thread that starts this process must outlive it: use `ChildLokyProcess`, or wait for the
    process in that thread.
    """
    # A thread cannot run while a simulator holds the GIL. The kernel needs no GIL.
    if sys.platform == "linux" and os.getppid() == parent_pid:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if not is_running(parent_pid):
        os._exit(1)

    def poll_parent() -> None:
        while is_running(parent_pid):
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def kill_workers() -> None:
    """Kill all worker processes, so that the interpreter does not wait at exit for a busy one."""
    for child in multiprocessing.active_children():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(child.pid).kill()


def skip_gc_at_exit() -> None:
    """Skip the garbage collection at exit, which takes a sixth of a short command's time."""
    atexit.register(_freeze_objects)


def _freeze_objects() -> None:
    # Extensions built with nanobind, such as triton and ALE, print every uncollected object as a leak.
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()


def is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _initialise_worker(parent_pid: int, scope: CodeScope) -> None:
    set_code_scope(scope)
    # The parent handles Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_pid)


def _start_pool(
    worker_count: int, idle_timeout_seconds: float | None = None, scope: CodeScope | None = None
) -> Any:
    """Start a loky pool, because fork can hang after torch has run, and spawn reruns the main script."""
    import loky

    from rlvisitor.app.runtime.process_context import ChildContext

    return loky.ProcessPoolExecutor(
        worker_count,
        context=ChildContext(),
        timeout=idle_timeout_seconds,
        initializer=_initialise_worker,
        initargs=(os.getpid(), scope or get_code_scope()),
        env=WORKER_VARIABLES,
    )


def get_worker_count(max_workers: int | None, task_count: int) -> int:
    """Return the number of processes for the arguments of `open_worker_pool`."""
    import loky

    return max(1, min(task_count, max_workers or min(int(loky.cpu_count()), MAX_DEFAULT_WORKERS)))


@contextmanager
def open_worker_pool(
    max_workers: int | None, task_count: int, runs_local_calls: bool = True
) -> Iterator[Executor]:
    """Yield a process pool, and kill its workers after the block.

    Args:
        max_workers: Defaults to the CPU count, up to `MAX_DEFAULT_WORKERS`.
        task_count: The number of tasks, which also limits the number of workers.
        runs_local_calls: Whether a call that raises `LocalObjectRequired` is repeated in this process.
    """
    pool = _start_pool(get_worker_count(max_workers, task_count))
    try:
        with (
            DelegatingPool(pool)
            if runs_local_calls and has_local_objects()
            else nullcontext(pool) as executor
        ):
            yield executor
    except BrokenProcessPool as error:
        raise VisitorError(
            "A worker process died, perhaps for lack of memory or in a crash of the simulator. "
            "Finished episodes were kept. If the crash came from rendering, record with --no-frames."
        ) from error
    finally:
        pool.shutdown(wait=True, kill_workers=True)


class PersistentWorker:
    """A callable that runs functions in one lazily started, long-lived process.

    The dashboard imports neither torch nor scikit-learn, and cannot wait for those imports on each request.

    Args:
        idle_timeout_seconds: The process exits after this long without a call.
        timeout_seconds: The process is killed if one call takes longer. None means no limit.
        scope: The user's code that the process may run. Defaults to this process's, and a call that raises
            `LocalObjectRequired` is then repeated here, as are all later ones.
    """

    def __init__(
        self,
        idle_timeout_seconds: float = IDLE_TIMEOUT_SECONDS,
        timeout_seconds: float | None = None,
        scope: CodeScope | None = None,
    ) -> None:
        self._scope = scope
        self._runs_locally = False
        self._idle_timeout_seconds = idle_timeout_seconds
        self._timeout_seconds = timeout_seconds
        self._pool: Executor | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def __call__[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        pool: Any = self._get_pool()
        if self._runs_locally:
            return call_locally(function, *arguments)
        try:
            future: Future[Result] = pool.submit(function, *arguments)
            if wait([future], self._timeout_seconds).not_done:
                self._pool = None
                pool.shutdown(wait=False, kill_workers=True)
                raise VisitorError(
                    f"The request exceeded the worker timeout of {self._timeout_seconds:g} seconds. "
                    "Run it from the command line."
                )
            return future.result()
        except BrokenProcessPool as error:
            self._pool = None
            raise WorkerDiedError(
                "The worker process died. It starts again when it is next needed."
            ) from error
        except LocalObjectRequired:
            self._runs_locally = True
        return call_locally(function, *arguments)

    def preload_module(self, module: str) -> None:
        """Start importing `module` in the worker, without waiting for it."""
        with suppress(BrokenProcessPool):
            self._get_pool().submit(_import_module, module)

    def close(self) -> None:
        """Kill the process, also during a call in another thread. Later calls raise `RuntimeError`."""
        with self._lock:
            pool: Any = self._pool
            self._pool, self._is_closed = None, True
        if pool:
            pool.shutdown(wait=True, kill_workers=True)

    def _get_pool(self) -> Executor:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The worker is closed.")
            self._pool = self._pool or _start_pool(1, self._idle_timeout_seconds, self._scope)
            return self._pool


def _import_module(module: str) -> None:
    """Import `module` without returning it, since a module cannot be pickled."""
    import_module(module)
