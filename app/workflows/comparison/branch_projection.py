"""Projection of what-if rollouts into an existing embedding."""

from functools import lru_cache

import numpy as np

from rlvisitor.analysis.core.arrays import Array, get_evenly_spaced_indices
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.embedding.inputs import EmbeddingInputReader
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from rlvisitor.cache.episodes.columns import compute_step_columns
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository, EmbeddingSpec
from rlvisitor.cache.store import Store

MAX_BRANCHES = 20
MAX_POINTS = 200


def project_branches(
    store: Store, key: str, count: int, embedding_spec: EmbeddingSpec, trust: bool = False
) -> list[Array]:
    """Project the first `count` changed rollouts of the `BranchCache` with `key`, up to `MAX_BRANCHES`.

    Returns:
        For each rollout, the x and y of up to `MAX_POINTS` evenly spaced steps.

    Raises:
        VisitorError: If the embedding is not fitted yet, or cannot project a rollout that starts mid-episode.
    """
    return _project_cached(store, key, min(count, MAX_BRANCHES), embedding_spec.model_dump_json(), trust)


@lru_cache(8)
def _project_cached(store: Store, key: str, count: int, spec_json: str, trust: bool) -> list[Array]:
    spec = EmbeddingSpec.model_validate_json(spec_json)
    settings = spec.settings
    branches = [BranchCache(store, key).open_episode(f"changed-{index}") for index in range(count)]
    if settings.method == "columns":
        return [_read_coordinates(store, branch, (str(settings.x), str(settings.y))) for branch in branches]
    if settings.encoder and store.read_agent_spec(settings.encoder).recurrent:
        raise VisitorError("Rollouts cannot be shown on a map of a recurrent policy's activations.")
    if (model := EmbeddingRepository(store).load_model(spec.id)) is None:
        raise VisitorError("The rollouts will be shown once the map is ready.")
    reducer, embedding = model
    reader = EmbeddingInputReader(store, settings, trust)
    return [
        embedding.transform(reducer(reader.read_blocks(branch, _select_steps(branch)))) for branch in branches
    ]


def _read_coordinates(store: Store, branch: Episode, keys: tuple[str, str]) -> Array:
    columns = compute_step_columns(branch, store.read_agent_spec(branch.info.agent).action)
    if not set(keys) <= columns.keys():
        raise VisitorError("Rollouts cannot be shown on this map: its columns need the whole episode.")
    return np.column_stack([columns[key][_select_steps(branch)] for key in keys])


def _select_steps(branch: Episode) -> Array:
    return get_evenly_spaced_indices(len(branch), MAX_POINTS)
