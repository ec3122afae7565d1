from concurrent.futures import ThreadPoolExecutor

import pytest

from rlvisitor.app.workflows.recording import stored_agents


@pytest.fixture
def in_process_pool(monkeypatch):
    """Run recordings in one thread, since starting a worker process takes longer than a short episode."""
    monkeypatch.setattr(stored_agents, "open_worker_pool", lambda *_args: ThreadPoolExecutor(1))
