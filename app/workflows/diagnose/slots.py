"""The slots that run an experiment's tasks: a worker process, or a thread of a Dask cluster."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from rlvisitor.analysis.core.errors import ReplayConflictError
from rlvisitor.app.runtime.dask_client import Cluster
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.runtime.watchdog import call_with_watchdog
from rlvisitor.app.workflows.diagnose.trial_playing import TrialBatch, TrialTask, play_isolated
from rlvisitor.app.workflows.recording.episode_tasks import ClusterTaskSettings, EpisodeTask
from rlvisitor.app.workflows.recording.isolated_recording import record_isolated
from rlvisitor.app.workflows.stress.execution import DASK_TASK_PATH as DASK_RECORDING_PATH
from rlvisitor.cache.store import Store

DASK_TRIAL_PATH = "rlvisitor.app.workflows.diagnose.dask_worker:play_pickled_trials"


class Slot(Protocol):
    """A runner of one task at a time."""

    @property
    def worker(self) -> PersistentWorker:
        """A process on this machine, for the calls that read the workspace."""

    def call_with_watchdog[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments, send_heartbeat)` from `worker`, under the simulators' timeout."""

    def play_trials(self, task: TrialTask) -> TrialBatch: ...

    def record_episode(self, task: EpisodeTask) -> str | None:
        """Store the episode of `task`, or return how its simulator failed."""


class LocalSlot:
    """A worker process, which is replaced if its simulator crashes or hangs."""

    def __init__(self, store: Store, worker: PersistentWorker, trust: bool, timeout_seconds: float) -> None:
        self.worker = worker
        self._root, self._trust, self._timeout_seconds = store.root, trust, timeout_seconds

    def call_with_watchdog[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        return call_with_watchdog(self.worker, self._timeout_seconds, function, *arguments)

    def play_trials(self, task: TrialTask) -> TrialBatch:
        return play_isolated(self.worker, self._root, task, self._trust, self._timeout_seconds)

    def record_episode(self, task: EpisodeTask) -> str | None:
        # A stored episode that conflicts with its replay stays as it is.
        with suppress(ReplayConflictError):
            result = record_isolated(self.worker, self._root, task, self._trust, self._timeout_seconds)
            return result if isinstance(result, str) else None
        return None


class ClusterSlot:
    """A pending call on a Dask cluster.

    Args:
        get_agent_future: Maps an agent's id to the result of `scatter_agent`.
    """

    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        get_agent_future: Callable[[str], object],
        worker: PersistentWorker,
        trust: bool,
        timeout_seconds: float,
    ) -> None:
        self.worker = worker
        self._store, self._cluster, self._get_agent_future = store, cluster, get_agent_future
        self._limits, self._timeout_seconds = (trust, timeout_seconds), timeout_seconds

    def call_with_watchdog[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        return call_with_watchdog(self.worker, self._timeout_seconds, function, *arguments)

    def play_trials(self, task: TrialTask) -> TrialBatch:
        # Pickled here, because the scheduler need not have rlvisitor's types.
        call = self._get_agent_future(task.variant.agent_id), pickle.dumps(task), *self._limits
        [data] = self._cluster.map_unordered(DASK_TRIAL_PATH, iter([call]))
        batch: TrialBatch = pickle.loads(data)
        return batch

    def record_episode(self, task: EpisodeTask) -> str | None:
        settings_json = ClusterTaskSettings.from_task(task).model_dump_json()
        task_fields = task.agent_id, task.seed, settings_json, task.recording_suffix
        call = self._get_agent_future(task.agent_id), *task_fields, *self._limits, 0
        [(_, result)] = self._cluster.map_unordered(DASK_RECORDING_PATH, iter([call]))
        if isinstance(result, str):
            return result
        with suppress(ReplayConflictError):
            self._store.add_episode_file(*result)
        return None
