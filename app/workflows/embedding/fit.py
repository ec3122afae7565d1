"""Creation of embeddings, and their update as episodes are added."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from importlib import import_module

import numpy as np

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import Environment, sort_agents_by_return
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.embedding.landmarks import LandmarkEmbedding
from rlvisitor.analysis.embedding.methods import NONLINEAR_METHODS
from rlvisitor.analysis.embedding.pca import PcaReducer
from rlvisitor.analysis.embedding.settings import METHOD_LABELS, EmbeddingSettings
from rlvisitor.app.workflows.embedding.inputs import EmbeddingInputReader
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.repositories.embeddings import (
    ARRAY_NAMES_BY_KIND,
    EmbeddingRepository,
    EmbeddingSpec,
    RowKind,
)
from rlvisitor.cache.store import Store

MAX_FLOAT32_COMPONENTS = 16


def create_embedding(
    store: Store,
    environment: Environment,
    settings: EmbeddingSettings,
    progress: Progress = ignore_progress,
    trust: bool = False,
    *,
    is_preview: bool = False,
    is_auxiliary: bool = False,
) -> EmbeddingSpec:
    """Fit and store an embedding of every episode of `environment`.

    Args:
        store: The workspace's storage.
        environment: The environment whose episodes are embedded.
        settings: The source, method and hyperparameters.
        progress: The progress callback.
        trust: If True, loading the encoder's network may execute pickled code.
        is_preview: If True, `create_or_update_embedding` later replaces it with UMAP.
        is_auxiliary: If True, it does not become the environment's default embedding.

    Raises:
        VisitorError: If there are no episodes, or `settings` do not apply to them.
    """
    if not environment.episodes:
        raise VisitorError(f"{environment.title} has no episodes to map. Record some first.")
    settings = settings.reset_unused_fields()
    if settings.source == "activations":
        settings = settings.model_copy(update={"encoder": select_encoder(environment, settings.encoder)})
    repository = EmbeddingRepository(store)
    episode_lengths = {episode.id: episode.length for episode in environment.episodes}
    spec = repository.create_spec(environment.key, settings, episode_lengths).model_copy(
        update={"is_preview": is_preview, "is_auxiliary": is_auxiliary}
    )
    if settings.method == "columns":
        # Only validates the columns. Their positions are not stored.
        _get_column_positions(read_step_table(store, environment.agents), settings)
    else:
        _embed_missing_episodes(store, environment, spec, progress, trust)
    repository.save(spec)
    return spec


def get_default_settings(environment: Environment) -> EmbeddingSettings:
    """Return UMAP of observations, or the imported coordinates if all agents with episodes share them."""
    coordinate_columns = {agent.spec.coordinates for agent in environment.agents if agent.episodes}
    if len(coordinate_columns) == 1 and (columns := coordinate_columns.pop()):
        return EmbeddingSettings(method="columns", x=columns[0], y=columns[1])
    return EmbeddingSettings()


def update_embedding(
    store: Store,
    environment: Environment,
    spec: EmbeddingSpec,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> None:
    """Embed the episodes that `spec` lacks. Existing positions do not change."""
    if spec.settings.method != "columns":
        _embed_missing_episodes(store, environment, spec, progress, trust)


def create_or_update_embedding(
    store: Store,
    environment: Environment,
    embedding_id: str | None,
    is_final: bool,
    progress: Progress,
    trust: bool = False,
) -> None:
    """Update the displayed embedding, or create the environment's first. The dashboard runs this as a job.

    The first embedding is a PCA preview, because UMAP compiles for minutes on first use. UMAP replaces the
    preview if `is_final`, which means that no more episodes are being recorded. Does nothing if
    `embedding_id` names an embedding that is deleted or unusable.
    """
    repository = EmbeddingRepository(store)
    candidates = (spec for spec in repository.list_specs(environment.key) if embedding_id in (None, spec.id))
    get_columns = create_column_reader(store, environment)
    # Check lazily, because checking an embedding of two columns reads every episode.
    usable_specs = (
        spec for spec in candidates if not get_embedding_error(environment, spec.settings, get_columns)
    )
    spec = next(usable_specs, None)
    if spec is None and embedding_id:
        return
    if spec is None:
        default_settings = get_default_settings(environment)
        has_coordinates = default_settings.method == "columns"
        spec = create_embedding(
            store,
            environment,
            default_settings if has_coordinates else EmbeddingSettings(method="pca"),
            progress,
            is_preview=not has_coordinates,
        )
    update_embedding(store, environment, spec, progress, trust)
    if spec.is_preview and is_final:
        create_embedding(store, environment, EmbeddingSettings(), progress)
        # Keep the preview if the user has since requested the same embedding explicitly.
        if any(
            stored_spec.id == spec.id and stored_spec.is_preview
            for stored_spec in repository.list_specs(environment.key)
        ):
            repository.delete(spec.id)


def read_positions(store: Store, spec: EmbeddingSpec, table: StepTable) -> tuple[Array, int]:
    """Return the position of each row of `table`, and the number of episodes that are not embedded yet.

    The rows of those episodes are NaN.
    """
    if spec.settings.method != "columns":
        return read_rows(store, spec, "positions", table)
    if {spec.settings.x, spec.settings.y} <= table.columns.keys():
        return _get_column_positions(table, spec.settings), 0
    return np.full((len(table), 2), np.nan), 0


def read_rows(store: Store, spec: EmbeddingSpec, kind: RowKind, table: StepTable) -> tuple[Array, int]:
    """Return the stored array `kind` for each row of `table`, and the number of episodes that lack it.

    The rows of those episodes are NaN.
    """
    rows_by_episode = EmbeddingRepository(store).load_rows(
        spec.id, kind, (episode.info for episode in table.episodes)
    )
    example = next(iter(rows_by_episode.values()), np.empty((0, 2), np.float32))
    rows = np.full((len(table), example.shape[1]), np.nan, example.dtype)
    for episode_id, episode_rows in rows_by_episode.items():
        rows[table.get_episode_rows(table.episode_index_by_id[episode_id])] = episode_rows
    return rows, len(table.episode_index_by_id) - len(rows_by_episode)


def _get_column_positions(table: StepTable, settings: EmbeddingSettings) -> Array:
    for key in (settings.x, settings.y):
        validate_name(str(key), table.numeric_columns, "numeric column")
    positions = np.column_stack([table.get_values(str(key)) for key in (settings.x, settings.y)]).astype(
        np.float64
    )
    return np.where(np.isfinite(positions).all(axis=1, keepdims=True), positions, np.nan)


def select_encoder(environment: Environment, requested_id: str | None) -> str:
    """Return the id of the agent whose activations are embedded.

    The default is the agent with the highest mean return, whose representation is the most informative.

    Raises:
        VisitorError: If `requested_id` is not an agent with a stored network, or no agent has one.
    """
    network_agents = [agent for agent in environment.agents if agent.spec.kind in NETWORK_KINDS]
    if requested_id and requested_id not in (agent.id for agent in network_agents):
        raise VisitorError(
            f"encoder must be an agent of {environment.title} with a stored network, got {requested_id!r}."
        )
    if not network_agents:
        raise VisitorError(f"No agent of {environment.title} has a network to take activations from.")
    return requested_id or next(iter(sort_agents_by_return(network_agents)), network_agents[-1]).id


def _embed_missing_episodes(
    store: Store, environment: Environment, spec: EmbeddingSpec, progress: Progress, trust: bool
) -> None:
    repository = EmbeddingRepository(store)
    positions_by_episode, features_by_episode = (
        repository.load_rows(spec.id, kind, environment.episodes) for kind in ARRAY_NAMES_BY_KIND
    )
    if len(positions_by_episode) == len(features_by_episode) == len(environment.episodes):
        return
    if error := _get_source_error(environment, spec.settings):
        raise VisitorError(f"{error} Create a new map.")
    reader = EmbeddingInputReader(store, spec.settings, trust)
    if model := repository.load_model(spec.id):
        reducer, landmark_embedding = model
    else:
        reducer, landmark_embedding, positions_by_episode, features_by_episode = _fit_models(
            reader, environment, spec, progress
        )
        repository.save_model(spec.id, reducer, landmark_embedding)
    if new_episodes := [
        info
        for info in environment.episodes
        if info.id not in positions_by_episode or info.id not in features_by_episode
    ]:
        features = reader.read_features(new_episodes, reducer, progress)
        positions_by_episode = (
            _split_by_episode(new_episodes, landmark_embedding.transform(features)) | positions_by_episode
        )
        features_by_episode |= _split_by_episode(new_episodes, _reduce_precision(features))
    repository.save_rows(spec.id, "features", features_by_episode)
    repository.save_rows(spec.id, "positions", positions_by_episode)


def get_embedding_error(
    environment: Environment, settings: EmbeddingSettings, get_columns: Callable[[], Collection[str]]
) -> str | None:
    """Return why an embedding with `settings` cannot show the episodes of `environment`, or None if it can.

    `get_columns` returns the keys of the step table, and is called only for the method "columns".
    """
    if settings.method != "columns":
        return _get_source_error(environment, settings)
    columns = get_columns()
    missing_keys = [key for key in (settings.x, settings.y) if key not in columns]
    return f"No episode has the column {missing_keys[0]!r} that this map shows." if missing_keys else None


def filter_usable_embeddings(
    environment: Environment, specs: Iterable[EmbeddingSpec], get_columns: Callable[[], Collection[str]]
) -> list[EmbeddingSpec]:
    return [spec for spec in specs if not get_embedding_error(environment, spec.settings, get_columns)]


def list_usable_embeddings(store: Store, environment: Environment) -> list[EmbeddingSpec]:
    """Return the embeddings that can show the episodes of `environment`. The first is the default."""
    specs = EmbeddingRepository(store).list_specs(environment.key)
    return filter_usable_embeddings(environment, specs, create_column_reader(store, environment))


def create_column_reader(store: Store, environment: Environment) -> Callable[[], Collection[str]]:
    """Return a `get_columns` for `get_embedding_error` that reads the step table at most once."""
    return cache(lambda: read_step_table(store, environment.agents, None, []).columns)


def _get_source_error(environment: Environment, settings: EmbeddingSettings) -> str | None:
    if settings.encoder and settings.encoder not in (agent.id for agent in environment.agents):
        return "The agent whose activations this map shows was deleted."
    if (
        settings.source == "transitions"
        and len({agent.spec.action.names for agent in environment.agents}) > 1
    ):
        return "These agents have different action spaces, so their transitions cannot share a map."
    return None


def _fit_models(
    reader: EmbeddingInputReader, environment: Environment, spec: EmbeddingSpec, progress: Progress
) -> tuple[PcaReducer, LandmarkEmbedding, dict[str, Array], dict[str, Array]]:
    """Fit the models of `spec`, and return them with the positions and features by episode id.

    Episodes that have grown since `spec` was created are fitted on at their old length, and are omitted from
    the returned arrays.
    """
    settings, episodes_by_id = spec.settings, {info.id: info for info in environment.episodes}
    fit_episodes = [
        episodes_by_id[episode_id].model_copy(
            update={"length": min(length, episodes_by_id[episode_id].length)}
        )
        for episode_id, length in spec.episode_lengths.items()
        if episode_id in episodes_by_id
    ] or environment.episodes
    directions = reader.read_directions(fit_episodes) if settings.method == "action-angle" else None
    if method := NONLINEAR_METHODS.get(settings.method):
        # Import concurrently: it takes as long as reading the states, and uses different resources.
        threading.Thread(target=import_module, args=(method.module_name,), daemon=True).start()
    progress("Reading states", 0.0)
    reducer = reader.fit_reducer(fit_episodes, align_to_observations=spec.is_aligned)
    features = reader.read_features(fit_episodes, reducer, progress)
    progress(_format_fit_message(settings), 0.0)
    landmark_embedding, positions = LandmarkEmbedding.fit(features, settings, directions)

    def split_complete_episodes(rows: Array) -> dict[str, Array]:
        rows_by_episode = _split_by_episode(fit_episodes, rows).items()
        return {
            episode_id: episode_rows
            for episode_id, episode_rows in rows_by_episode
            if len(episode_rows) == episodes_by_id[episode_id].length
        }

    return (
        reducer,
        landmark_embedding,
        split_complete_episodes(positions),
        split_complete_episodes(_reduce_precision(features)),
    )


def _format_fit_message(settings: EmbeddingSettings) -> str:
    method = NONLINEAR_METHODS.get(settings.method)
    suffix = " (its first use compiles for a few minutes)" if method and method.module_name == "umap" else ""
    return f"Fitting {METHOD_LABELS[settings.method]}{suffix}"


def _reduce_precision(features: Array) -> Array:
    """Convert `features` to float16 for storage, unless they have few components.

    In few dimensions, neighbours are too close to be distinguished with three significant digits.
    """
    return features if features.shape[1] <= MAX_FLOAT32_COMPONENTS else features.astype(np.float16)


def _split_by_episode(episodes: Sequence[EpisodeInfo], rows: Array) -> dict[str, Array]:
    chunks = np.split(rows, np.cumsum([episode.length for episode in episodes])[:-1])
    return {episode.id: chunk for episode, chunk in zip(episodes, chunks, strict=True)}
