"""Cached transition databases, from which MFMC and MFMCi stitch rollouts."""

from rlvisitor.analysis.outcomes.mfmc import TransitionDatabase
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store


class TransitionCache:
    """The database of one version of a domain, with `record_count` transitions over `horizon` steps."""

    def __init__(self, store: Store, domain_name: str, version: str, record_count: int, horizon: int) -> None:
        self._store, self._derived = store, DerivedDirectory(store, "transitions")
        self._file_name = f"{make_id(domain_name, repr([version, record_count, horizon]).encode())}.npz"

    def read(self) -> TransitionDatabase | None:
        """Return the cached database, or None if it is missing or corrupt."""
        arrays = self._derived.read_arrays(self._file_name)
        return TransitionDatabase.from_arrays(arrays) if arrays else None

    def write(self, database: TransitionDatabase) -> None:
        self._store.create()
        self._derived.write_arrays(self._file_name, database.to_arrays())
