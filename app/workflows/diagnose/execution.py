"""The worker processes and the slots of one diagnosis."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, override

from rlvisitor.analysis.core.progress import Progress
from rlvisitor.app.runtime.dask_client import PENDING_CALLS_PER_THREAD
from rlvisitor.app.runtime.process_pool import PersistentWorker, get_worker_count
from rlvisitor.app.workflows.diagnose.options import DiagnoseOptions
from rlvisitor.app.workflows.diagnose.slots import ClusterSlot, LocalSlot, Slot
from rlvisitor.app.workflows.recording.stored_agents import open_cluster, scatter_agent
from rlvisitor.cache.store import Store

# Each slot is a thread in this process.
MAX_SLOTS = 256


class WorkerExecutor(ThreadPoolExecutor):
    """An executor on `workers`, so that the processes that load checkpoints also play the trials."""

    def __init__(self, workers: Sequence[PersistentWorker]) -> None:
        super().__init__(len(workers))
        self._workers = workers
        self._idle_workers: SimpleQueue[PersistentWorker] = SimpleQueue()
        for worker in workers:
            self._idle_workers.put(worker)

    @override
    def submit[Result](self, function: Callable[..., Result], /, *arguments: Any) -> Future[Result]:  # type: ignore[override]
        return super().submit(self._call_in_worker, function, *arguments)

    def preload_module(self, module: str) -> None:
        """Start importing `module` in every worker, including those that no call is about to start."""
        for worker in self._workers:
            worker.preload_module(module)

    def _call_in_worker[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        worker = self._idle_workers.get()
        try:
            return worker(function, *arguments)
        finally:
            self._idle_workers.put(worker)


@contextmanager
def open_slots(
    store: Store, options: DiagnoseOptions, progress: Progress, trust: bool
) -> Iterator[tuple[list[Slot], WorkerExecutor]]:
    """Yield the slots, and an executor on the local workers. The workers are killed after the block."""
    with ExitStack() as stack:
        cluster = stack.enter_context(open_cluster(options.scheduler, progress))
        workers = [PersistentWorker() for _ in range(get_worker_count(options.workers, MAX_SLOTS))]
        executor = WorkerExecutor(workers)
        stack.callback(executor.shutdown, cancel_futures=True)
        for worker in workers:
            stack.enter_context(closing(worker))
        slots: list[Slot] = [LocalSlot(store, worker, trust, options.timeout) for worker in workers]
        if cluster:
            get_agent_future = cache(partial(scatter_agent, store, cluster))
            slot_count = min(MAX_SLOTS, PENDING_CALLS_PER_THREAD * cluster.count_threads())
            slot = ClusterSlot(store, cluster, get_agent_future, workers[0], trust, options.timeout)
            slots = [slot] * slot_count
        yield slots, executor
