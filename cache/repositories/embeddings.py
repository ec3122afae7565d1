"""Storage of embeddings. A spec is persistent; the arrays derived from it can be deleted and recomputed."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.embedding.landmarks import LandmarkEmbedding
from rlvisitor.analysis.embedding.pca import PcaReducer
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.io.ids import is_valid_id, make_id
from rlvisitor.cache.store import Store

# Increment this when a change to the methods alters the positions.
METHOD_VERSION = 1

RowKind = Literal["positions", "features"]
"""The arrays stored per step: its 2-D position, and the PCA features from which that was computed."""
ARRAY_NAMES_BY_KIND: dict[RowKind, str] = {"positions": "xy", "features": "components"}


class EmbeddingSpec(FrozenModel):
    """The settings and episodes from which an embedding is fitted."""

    id: str
    environment: str
    settings: EmbeddingSettings
    episode_lengths: Annotated[dict[str, int], Field(alias="fitted_on")]
    """The episodes to fit on, by id, each with its length when the spec was created."""
    created_at: Annotated[float, Field(alias="made")]
    is_preview: Annotated[bool, Field(alias="preview")] = False
    """True for the temporary PCA embedding that the dashboard shows until the first UMAP is fitted."""
    is_auxiliary: Annotated[bool, Field(alias="companion")] = False
    """True if it was created for a layer of Explore. It then does not become the default embedding."""
    is_aligned: Annotated[bool, Field(alias="aligned")] = False
    """True if it is rotated to match the observations, so that different networks can be compared."""


class EmbeddingRepository:
    """The embedding specs of a workspace, with their fitted models and per-step arrays."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._directory = store.root / "maps"

    def list_specs(self, environment: str | None = None) -> list[EmbeddingSpec]:
        """Return the specs of `environment` (default: all), newest first and auxiliary ones last.

        Unreadable files are skipped, since an embedding can be created again.
        """
        specs = self._store.read_records("maps", EmbeddingSpec)
        return sorted(
            (spec for spec in specs if environment in (None, spec.environment)),
            key=lambda spec: (spec.is_auxiliary, -spec.created_at),
        )

    def get_revision(self) -> str:
        """Return a token that changes when a spec or a derived array is written or deleted."""
        signatures = []
        for path in [*self._directory.glob("*.json"), *self._store.root.glob("derived/maps/*/*.npz")]:
            with suppress(FileNotFoundError):
                signatures.append(f"{path} {path.stat().st_mtime_ns}")
        return make_id("", "\n".join(sorted(signatures)).encode())

    @staticmethod
    def create_spec(
        environment: str, settings: EmbeddingSettings, episode_lengths: dict[str, int]
    ) -> EmbeddingSpec:
        """Return an unsaved spec, whose id is a hash of the arguments."""
        identity = "\n".join([environment, settings.model_dump_json(), json.dumps(episode_lengths)])
        embedding_id = make_id(settings.method, identity.encode())
        return EmbeddingSpec(
            id=embedding_id,
            environment=environment,
            settings=settings,
            episode_lengths=episode_lengths,
            created_at=time.time(),
            is_aligned=settings.source == "activations",
        )

    def save(self, spec: EmbeddingSpec) -> None:
        """Write `spec` with the current time as `created_at`, which makes it the newest."""
        self._store.create()
        updated_spec = spec.model_copy(update={"created_at": time.time()})
        self._store.write_record(self._directory / f"{spec.id}.json", updated_spec)

    def exists(self, embedding_id: str) -> bool:
        return is_valid_id(embedding_id) and (self._directory / f"{embedding_id}.json").exists()

    def delete(self, embedding_id: str) -> None:
        path = self._directory / f"{embedding_id}.json"
        if not self.exists(embedding_id):
            raise VisitorError(f"The workspace has no map {embedding_id!r}.")
        for target in (*self._store.root.glob(f"derived/maps/{embedding_id}-v*"), path):
            self._store.staging.remove(target)

    def save_model(
        self, embedding_id: str, reducer: PcaReducer, landmark_embedding: LandmarkEmbedding
    ) -> None:
        # The keys are part of the stored format, and independent of the attribute names.
        arrays = {
            "mean": reducer.mean,
            "scale": reducer.scale,
            "axes": reducer.axes,
            "landmarks": landmark_embedding.landmarks,
            "positions": landmark_embedding.positions,
        }
        self._get_derived_directory(embedding_id).write_arrays("fit.npz", arrays)

    def load_model(self, embedding_id: str) -> tuple[PcaReducer, LandmarkEmbedding] | None:
        """Return the fitted reducer and landmarks, or None if they are not stored."""
        arrays = self._get_derived_directory(embedding_id).read_arrays("fit.npz")
        if arrays is None:
            return None
        reducer = PcaReducer(mean=arrays["mean"], scale=arrays["scale"], axes=arrays["axes"])
        return reducer, LandmarkEmbedding(landmarks=arrays["landmarks"], positions=arrays["positions"])

    def save_rows(self, embedding_id: str, kind: RowKind, rows_by_episode: Mapping[str, Array]) -> None:
        arrays = {
            "episodes": np.array([*rows_by_episode]),
            "ends": np.cumsum([len(rows) for rows in rows_by_episode.values()]),
            ARRAY_NAMES_BY_KIND[kind]: np.concatenate([*rows_by_episode.values()]),
        }
        self._get_derived_directory(embedding_id).write_arrays(f"{kind}.npz", arrays)

    def load_rows(
        self, embedding_id: str, kind: RowKind, episodes: Iterable[EpisodeInfo]
    ) -> dict[str, Array]:
        """Return one row per step, by episode id, for those `episodes` that are stored at full length."""
        arrays = self._get_derived_directory(embedding_id).read_arrays(f"{kind}.npz")
        if arrays is None:
            return {}
        episode_rows = np.split(arrays[ARRAY_NAMES_BY_KIND[kind]], arrays["ends"][:-1])
        stored_rows = dict(zip(arrays["episodes"].tolist(), episode_rows, strict=True))
        return {
            info.id: stored_rows[info.id]
            for info in episodes
            if len(stored_rows.get(info.id, ())) == info.length
        }

    def has_features(self, embedding_id: str) -> bool:
        return self._get_derived_directory(embedding_id).get_path("features.npz").exists()

    def _get_derived_directory(self, embedding_id: str) -> DerivedDirectory:
        return DerivedDirectory(self._store, "maps", f"{embedding_id}-v{METHOD_VERSION}")
