"""Trained counterfactual generators. Each is stored with its agent, and deleted with it."""

import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.cache.io.corruption import (
    get_file_signature,
    open_zip,
    read_verified_bytes,
    wrap_decode_errors,
)
from rlvisitor.cache.migration import RECORDED_STEPS, get_legacy_generator
from rlvisitor.cache.store import Store


class GeneratorFile:
    """The weights file of one agent's generator.

    A read-only format 2 workspace cannot be migrated, so its generator is read from `derived/`.
    """

    def __init__(self, store: Store, agent_id: str) -> None:
        self._store = store
        self._legacy = get_legacy_generator(store.root, agent_id)
        self._path = store.root / self._legacy.target
        self._retrain_hint = f"Train it again: rlvisitor generator {agent_id}"

    def get_signature(self) -> tuple[int, ...] | None:
        """Return a value that changes whenever the generator does, or None if there is none."""
        return get_file_signature(self._path) or get_file_signature(self._legacy.path)

    def write(self, arrays: Mapping[str, Array], recorded_steps: int) -> None:
        """Write the weights `arrays`, with the agent's recorded step count at the time of training."""
        with self._store.staging.write_atomically(self._path) as temp_path, temp_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays, **{RECORDED_STEPS: np.array(recorded_steps)})

    def read_arrays(self) -> dict[str, Array]:
        if self.get_signature() is None:
            raise VisitorError(f"{self._path} is missing. {self._retrain_hint}")
        data = read_verified_bytes(
            self._path if self._path.exists() else self._legacy.path, self._retrain_hint
        )
        return {name: array for name, array in np.load(io.BytesIO(data)).items() if name != RECORDED_STEPS}

    def read_recorded_steps(self) -> int | None:
        """Return the `recorded_steps` that was passed to `write`, or None if it is unknown."""
        with (
            suppress(FileNotFoundError, CorruptFileError),
            wrap_decode_errors(self._path, self._retrain_hint),
            open_zip(self._path) as archive,
        ):
            return int(np.load(io.BytesIO(archive.read(f"{RECORDED_STEPS}.npy"))))
        return None
