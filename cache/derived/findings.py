"""Cached findings, in one file per environment."""

from contextlib import suppress

from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store


class _FindingsRecord(FrozenModel):
    inputs: str
    """The hash of the inputs that the checks ran on."""
    findings: list[Finding]


class FindingCache:
    """The findings of one environment, with a hash of the inputs that they were computed from."""

    def __init__(self, store: Store, environment_key: str) -> None:
        self._derived = DerivedDirectory(store, "findings")
        self._file_name = f"{make_id(environment_key, environment_key.encode())}.json"

    def read(self, input_hash: str) -> list[Finding] | None:
        """Return the cached findings, or None if there are none for `input_hash`."""
        record = self._derived.read_record(self._file_name, _FindingsRecord)
        return record.findings if record and record.inputs == input_hash else None

    def write(self, input_hash: str, findings: list[Finding]) -> None:
        """Cache `findings`. Write errors are ignored, so that a read-only workspace still has findings."""
        with suppress(OSError):
            self._derived.write_record(self._file_name, _FindingsRecord(inputs=input_hash, findings=findings))
