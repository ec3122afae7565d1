"""Rollout sets of a domain. Their specs are durable, and their arrays are a cache."""

import time
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.outcomes.rollouts import RolloutSet
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.atomic import remove_path
from rlvisitor.cache.io.ids import is_valid_id, make_id
from rlvisitor.cache.store import Store

RolloutMethod = Literal["simulator", "mfmci", "mfmc"]
# The `RolloutSet` attribute for each table name in the stored arrays.
TABLE_ATTRIBUTES = {"states": "states", "steps": "steps", "earned": "cumulative_rewards", "finals": "finals"}


class RolloutSetSpec(FrozenModel):
    """The settings from which a rollout set is generated. Its id hashes them."""

    domain: str
    version: str
    """A digest of the domain's code and settings."""
    policy: str
    """The policy's display name."""
    parameters: dict[str, float]
    rollouts: int
    horizon: int
    seed: int
    method: RolloutMethod = "simulator"
    records: int = 0
    """The number of stored transitions that MFMC and MFMCi stitch rollouts from."""
    created_at: Annotated[float, Field(alias="made")] = 0

    @property
    def id(self) -> str:
        return make_id(self.domain, self.model_dump_json(exclude={"created_at", "policy"}).encode())

    @property
    def title(self) -> str:
        method_suffix = {"simulator": "", "mfmci": ", by MFMCi", "mfmc": ", by MFMC"}[self.method]
        seed_suffix = f", seed {self.seed}" if self.seed else ""
        return f"{self.policy}: {self.rollouts:,} × {self.horizon:,}{method_suffix}{seed_suffix}"


class RolloutSetRepository:
    """The rollout sets of a workspace."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._directory = store.root / "outcomes"
        self._derived = DerivedDirectory(store, "outcomes")

    def list_specs(self, domain: str | None = None) -> list[RolloutSetSpec]:
        """Return the specs of all sets, or of those of `domain`, oldest first."""
        specs = self._store.read_records("outcomes", RolloutSetSpec)
        return sorted(
            (spec for spec in specs if domain in (None, spec.domain)), key=lambda spec: spec.created_at
        )

    def exists(self, set_id: str) -> bool:
        return is_valid_id(set_id) and (self._directory / f"{set_id}.json").exists()

    def save_spec(self, spec: RolloutSetSpec) -> None:
        if not self.exists(spec.id):
            self._store.create()
            stored_spec = spec.model_copy(update={"created_at": time.time()})
            self._store.write_record(self._directory / f"{spec.id}.json", stored_spec)

    def delete(self, set_id: str) -> None:
        if self.exists(set_id):
            self._store.staging.remove(self._directory / f"{set_id}.json")
            remove_path(self._derived.get_path(f"{set_id}.npz"))

    def get_mtime_ns(self, set_id: str) -> int | None:
        return self._derived.get_mtime_ns(f"{set_id}.npz")

    def write_rollouts(self, set_id: str, rollouts: RolloutSet) -> None:
        tables = [
            (table_name, variable, rows)
            for table_name, attribute in TABLE_ATTRIBUTES.items()
            for variable, rows in getattr(rollouts, attribute).items()
        ]
        arrays = {
            "lengths": rollouts.lengths,
            "stride": np.array(rollouts.stride),
            # Keyed by index, since a variable's name may not be a valid zip member name.
            **{str(index): rows for index, (_, _, rows) in enumerate(tables)},
            "names": np.array([(table_name, variable) for table_name, variable, _ in tables]),
        }
        self._derived.write_arrays(f"{set_id}.npz", arrays)

    def read_rollouts(self, set_id: str) -> RolloutSet | None:
        """Read a set's cached arrays, or return None if they are missing or corrupt."""
        if (arrays := self._derived.read_arrays(f"{set_id}.npz")) is None:
            return None
        tables: dict[str, Any] = {attribute: {} for attribute in TABLE_ATTRIBUTES.values()}
        for index, (table_name, variable) in enumerate(arrays["names"].tolist()):
            tables[TABLE_ATTRIBUTES[table_name]][variable] = arrays[str(index)]
        return RolloutSet(arrays["lengths"], int(arrays["stride"]), **tables)
