"""Durable JSON results of training runs, policy searches, corrections, stress tests and diagnoses."""

from contextlib import suppress
from typing import Self

from pydantic import BaseModel

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.corruption import get_file_signature, read_record
from rlvisitor.cache.store import Store


class ResultRepository:
    """The records of one of `migration.RESULT_KINDS`. Use the `for_*` constructors."""

    def __init__(self, store: Store, kind: str) -> None:
        self._store, self._directory = store, store.root / "results" / kind
        # A read-only workspace of format 2 cannot be migrated.
        self._legacy = DerivedDirectory(store, kind)

    @classmethod
    def for_trainings(cls, store: Store) -> Self:
        return cls(store, "trainings")

    @classmethod
    def for_policy_searches(cls, store: Store) -> Self:
        return cls(store, "searches")

    @classmethod
    def for_corrections(cls, store: Store) -> Self:
        return cls(store, "corrections")

    @classmethod
    def for_stress_tests(cls, store: Store) -> Self:
        return cls(store, "stress-tests")

    @classmethod
    def for_diagnoses(cls, store: Store) -> Self:
        return cls(store, "diagnoses")

    def list_records[Record: BaseModel](self, pattern: str, model: type[Record]) -> list[Record]:
        """Read the records whose names match the glob `pattern`, except for corrupt ones."""
        records = (self.read_record(path.name, model) for path in sorted(self._directory.glob(pattern)))
        return [record for record in records if record is not None]

    def list_signatures(self) -> list[object]:
        """Return values that change whenever a record is written or deleted."""
        return [(path.name, get_file_signature(path)) for path in sorted(self._directory.glob("*.json"))]

    def write_record(self, name: str, record: BaseModel) -> None:
        self._store.write_record(self._directory / name, record)

    def read_record[Record: BaseModel](self, name: str, model: type[Record]) -> Record | None:
        """Read a record, or return None if it is missing or corrupt. The catalog reports corrupt ones."""
        if not (path := self._directory / name).exists():
            return self._legacy.read_record(name, model)
        with suppress(FileNotFoundError, VisitorError), self._store.corruption_log.make_monitor(path)():
            return read_record(path, model)
        return None

    def delete_record(self, name: str) -> None:
        for path in (self._legacy.get_path(name), self._directory / name):
            with suppress(FileNotFoundError):
                self._store.staging.remove(path)
