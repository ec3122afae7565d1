"""The recording task that runs on a Dask worker.

A worker's threads share the global RNGs, and its torch may use many threads. So each thread delegates its
episodes to a process like those of a local recording, which writes to a temporary workspace.
"""

import multiprocessing
import threading
from tempfile import TemporaryDirectory

from distributed import get_worker

from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.workflows.recording.episode_recording import AGENT_CACHE_SIZE, record_seed
from rlvisitor.app.workflows.recording.episode_tasks import ClusterTaskSettings
from rlvisitor.app.workflows.recording.isolated_recording import record_isolated
from rlvisitor.cache.store import Store

IDLE_TIMEOUT_SECONDS = 60

SerialisedAgent = tuple[str, dict[str, bytes]]
"""An agent's spec as JSON, and its files."""


class _ThreadState(threading.local):
    """The recording process and temporary workspace of one worker thread."""

    def __init__(self) -> None:
        self.run_in_process = PersistentWorker(IDLE_TIMEOUT_SECONDS)
        self._stored_specs: dict[str, str] = {}

    def open_store(self, agent_id: str, agent: SerialisedAgent) -> Store:
        """Return a temporary store that holds `agent`, reusing that of earlier calls while it has room."""
        # A nanny's worker is a daemon, which may not have children that outlive it. These exit with it.
        multiprocessing.current_process().daemon = False
        spec_json, files = agent
        if self._stored_specs.get(agent_id) != spec_json:
            if agent_id in self._stored_specs or len(self._stored_specs) in (0, AGENT_CACHE_SIZE):
                self._stored_specs = {}
                # Dask deletes `local_directory`, even after a kill. Assigning deletes the previous store.
                self._directory = TemporaryDirectory(
                    dir=get_worker().local_directory, ignore_cleanup_errors=True
                )
            Store(self._directory.name).add_agent_copy(
                agent_id, AgentSpec.model_validate_json(spec_json), files
            )
            self._stored_specs[agent_id] = spec_json
        return Store(self._directory.name)


thread_state = _ThreadState()


def record_episode_file(
    agent: SerialisedAgent, agent_id: str, seed: int, settings_json: str, recording_suffix: str, trust: bool
) -> tuple[str, bytes]:
    """Record one episode, and return its id and the content of its file."""
    store = thread_state.open_store(agent_id, agent)
    task = ClusterTaskSettings.model_validate_json(settings_json).to_task(agent_id, seed, recording_suffix)
    info = thread_state.run_in_process(record_seed, store.root, *task, trust)
    return info.id, store.pop_episode_file(info.id)


def record_isolated_episode_file(
    agent: SerialisedAgent,
    agent_id: str,
    seed: int,
    settings_json: str,
    recording_suffix: str,
    trust: bool,
    timeout_seconds: float,
    task_index: int,
) -> tuple[int, tuple[str, bytes] | str]:
    """Return `task_index`, with the result of `record_episode_file` or the message of `record_isolated`."""
    store = thread_state.open_store(agent_id, agent)
    task = ClusterTaskSettings.model_validate_json(settings_json).to_task(agent_id, seed, recording_suffix)
    result = record_isolated(thread_state.run_in_process, store.root, task, trust, timeout_seconds)
    return task_index, result if isinstance(result, str) else (result.id, store.pop_episode_file(result.id))
