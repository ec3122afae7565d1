"""The latest diagnosis of each agent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.store import Store

# The precision of a process's creation time.
CREATE_TIME_TOLERANCE_SECONDS = 2


class DiagnosisRepository:
    """One file per agent, which is rewritten as each result arrives."""

    def __init__(self, store: Store) -> None:
        self._store, self._results = store, ResultRepository.for_diagnoses(store)
        self._markers = DerivedDirectory(store, "running-diagnoses")

    def read_diagnosis(self, agent_id: str) -> Diagnosis | None:
        return self._results.read_record(f"{agent_id}.json", Diagnosis)

    def save_diagnosis(self, diagnosis: Diagnosis) -> None:
        self._results.write_record(f"{diagnosis.agent}.json", diagnosis)

    def get_revision(self) -> str:
        """Return a hash that changes when a diagnosis is written or deleted, or its process ends."""
        return make_id("", repr((self._results.list_signatures(), sorted(self.find_running_ids()))).encode())

    @contextmanager
    def mark_running(self, agent_id: str) -> Iterator[None]:
        """Include `agent_id` in `find_running_ids` until the block or this process ends."""
        self._store.staging.write_text(path := self._markers.get_path(f"{agent_id}.{os.getpid()}"), "")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)

    def find_running_ids(self) -> set[str]:
        """Return the ids of the agents that a process on this machine is diagnosing."""
        agent_ids = set()
        for path in self._markers.directory.glob("*.*"):
            with suppress(OSError, ValueError, psutil.Error):
                process = psutil.Process(int(path.suffix[1:]))
                # A killed process leaves its marker, and a later process may reuse its pid.
                is_owner = process.create_time() <= path.stat().st_mtime + CREATE_TIME_TOLERANCE_SECONDS
                if is_owner and process.status() != psutil.STATUS_ZOMBIE:
                    agent_ids.add(path.stem)
        return agent_ids
