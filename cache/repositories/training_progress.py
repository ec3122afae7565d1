"""The progress of a training run, which a page polls, and the flag by which a page stops the run."""

from pydantic import BaseModel

from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.atomic import remove_path
from rlvisitor.cache.io.ids import get_hashed_name, make_id
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.store import Store


class TrainingLog:
    """The latest progress record and the stop flag of the training run that `options` identifies."""

    def __init__(self, store: Store, options: BaseModel) -> None:
        self._store, self._derived = store, DerivedDirectory(store, "trainings")
        self._results = ResultRepository.for_trainings(store)
        self._name = make_id(get_hashed_name(options), options.model_dump_json().encode())

    def reset(self) -> None:
        """Clear the record and the stop flag of a previous run with the same options."""
        self._store.create()
        remove_path(self._derived.get_path(f"{self._name}.stop"))
        self._results.delete_record(f"{self._name}.json")

    def write(self, record: BaseModel) -> None:
        self._results.write_record(f"{self._name}.json", record)

    def read[Record: BaseModel](self, model: type[Record]) -> Record | None:
        return self._results.read_record(f"{self._name}.json", model)

    def request_stop(self) -> None:
        self._store.staging.write_text(self._derived.get_path(f"{self._name}.stop"), "")

    @property
    def should_stop(self) -> bool:
        return self._derived.get_mtime_ns(f"{self._name}.stop") is not None
