"""The trial task that runs on a Dask worker."""

import pickle

from rlvisitor.app.workflows.diagnose.trial_playing import TrialTask, play_isolated
from rlvisitor.app.workflows.recording.dask_worker import SerialisedAgent, thread_state


def play_pickled_trials(
    agent: SerialisedAgent, task_data: bytes, trust: bool, timeout_seconds: float
) -> bytes:
    """Play a pickled `TrialTask`, and return the pickled `TrialBatch`."""
    task: TrialTask = pickle.loads(task_data)
    store = thread_state.open_store(task.variant.agent_id, agent)
    return pickle.dumps(play_isolated(thread_state.run_in_process, store.root, task, trust, timeout_seconds))
