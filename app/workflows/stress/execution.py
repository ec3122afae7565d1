"""The playing of a stress test's episodes, in worker processes or on a Dask cluster."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import ReplayConflictError
from rlvisitor.app.runtime.dask_client import Cluster
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.workflows.recording.episode_tasks import ClusterTaskSettings, EpisodeTask
from rlvisitor.app.workflows.recording.isolated_recording import record_isolated
from rlvisitor.app.workflows.recording.stored_agents import scatter_agent
from rlvisitor.cache.store import Store

DASK_TASK_PATH = "rlvisitor.app.workflows.recording.dask_worker:record_isolated_episode_file"

TaskResults = Generator[tuple[EpisodeTask, str | None]]
"""Each finished task, with the message of its simulator's failure, if any."""


def run_in_workers(
    store: Store,
    tasks: Iterator[EpisodeTask],
    workers: Sequence[PersistentWorker],
    trust: bool,
    timeout_seconds: float,
    keep_workers: bool = False,
) -> TaskResults:
    """Run `tasks`, taking the next one only when a worker is idle. Closing the generator kills `workers`.

    With `keep_workers`, they stay alive if no task is running by then.

    Each worker is a pool of its own, because the death of one process breaks a whole pool.
    """
    idle_workers = [*reversed(workers)]
    running: dict[Future[EpisodeInfo | str], tuple[EpisodeTask, PersistentWorker]] = {}
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            while True:
                while idle_workers and (task := next(tasks, None)):
                    worker = idle_workers.pop()
                    future = threads.submit(record_isolated, worker, store.root, task, trust, timeout_seconds)
                    running[future] = task, worker
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task, worker = running.pop(future)
                    idle_workers.append(worker)
                    result = None
                    # A stored episode that conflicts with its replay stays as it is.
                    with suppress(ReplayConflictError):
                        result = future.result()
                    yield task, result if isinstance(result, str) else None
        finally:
            for worker in () if keep_workers and not running else workers:
                worker.close()


def run_on_cluster(
    store: Store, tasks: Iterator[EpisodeTask], cluster: Cluster, trust: bool, timeout_seconds: float
) -> TaskResults:
    """Run `tasks` on `cluster`, and store their episodes."""
    submitted_tasks: list[EpisodeTask] = []
    get_agent_future = cache(partial(scatter_agent, store, cluster))

    def iter_calls() -> Iterator[tuple[object, ...]]:
        for index, task in enumerate(tasks):
            submitted_tasks.append(task)
            settings_json = ClusterTaskSettings.from_task(task).model_dump_json()
            task_fields = task.agent_id, task.seed, settings_json, task.recording_suffix
            yield get_agent_future(task.agent_id), *task_fields, trust, timeout_seconds, index

    for index, result in cluster.map_unordered(DASK_TASK_PATH, iter_calls()):
        if not isinstance(result, str):
            with suppress(ReplayConflictError):
                store.add_episode_file(*result)
        yield submitted_tasks[index], result if isinstance(result, str) else None
