"""Embedding queries for the CLI and the Python API. Unlike pages, they block until all steps are embedded."""

from rlvisitor.analysis.annotation.clusters import CLUSTERING_METHODS
from rlvisitor.analysis.annotation.label_masks import convert_mask_to_spans
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.analysis.embedding.decision_point_ranking import DecisionPoint
from rlvisitor.analysis.embedding.decision_points import MAX_RADIUS, MIN_RADIUS
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.common.validation import validate_step
from rlvisitor.app.workflows.embedding.fit import create_embedding, update_embedding
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps, SimilarStep
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache

MAX_SIMILAR_STEPS = 1000


def load_updated_steps(
    workspace_cache: WorkspaceCache,
    env: str | None,
    progress: Progress,
    embedding_name: str = "",
    create_missing: bool = False,
) -> EmbeddedSteps:
    """Embed any new episodes, and return the steps with the embedding `embedding_name`.

    Raises:
        VisitorError: If the embedding does not exist, unless it is auxiliary and `create_missing` is True.
    """
    environment = workspace_cache.get_environment(env)
    embedded_steps = workspace_cache.get_embedded_steps(environment, embedding_name)
    if embedded_steps.requested_settings and create_missing:
        create_embedding(
            workspace_cache.store,
            environment,
            embedded_steps.requested_settings,
            progress,
            workspace_cache.trust,
            is_auxiliary=True,
        )
    elif embedded_steps.embedding is None:
        qualifier = (
            f" of {embedded_steps.requested_settings.source}" if embedded_steps.requested_settings else ""
        )
        raise VisitorError(f"{environment.title} has no map{qualifier}. Create one with `embed`.")
    else:
        update_embedding(
            workspace_cache.store, environment, embedded_steps.embedding, progress, workspace_cache.trust
        )
    return workspace_cache.get_embedded_steps(environment, embedding_name)


def update_pane_embeddings(workspace_cache: WorkspaceCache, state: ExploreState, progress: Progress) -> None:
    """Create or update each embedding that `state` shows, including the background of transitions."""
    for pane in state.panes:
        embedded_steps = load_updated_steps(
            workspace_cache, state.env, progress, pane.embedding_key, create_missing=True
        )
        if embedded_steps.is_transition_embedding:
            load_updated_steps(workspace_cache, state.env, progress, "observations", create_missing=True)


def update_selection_embeddings(
    workspace_cache: WorkspaceCache, state: ExploreState, progress: Progress
) -> None:
    """Update the embedding of `state` and the one on which its lasso was drawn, if they exist.

    Raises:
        QueryError: If `state.where` is invalid.
    """
    environment = workspace_cache.get_environment(state.env)
    for name in {state.map, state.lasso_map or state.map}:
        if workspace_cache.get_embedded_steps(environment, name).embedding:
            load_updated_steps(workspace_cache, state.env, progress, name)
    workspace_cache.get_embedded_steps(environment, state.map).validate_query(state.query)


def find_similar_steps(
    workspace_cache: WorkspaceCache, episode_id: str, t: int, count: int, progress: Progress
) -> list[SimilarStep]:
    """Return the `count` steps nearest to step `t` of an episode, in the latest embedding's feature space."""
    validate_step(episode := workspace_cache.store.open_episode(episode_id), t)
    if not 0 < count <= MAX_SIMILAR_STEPS:
        raise VisitorError(f"count must be from 1 to {MAX_SIMILAR_STEPS}, got {count}.")
    environment = workspace_cache.get_catalog().get_agent_environment(episode.info.agent)
    embedded_steps = load_updated_steps(workspace_cache, environment.key, progress)
    return embedded_steps.find_similar_steps(embedded_steps.table.find_row(episode_id, t) or 0, count)


def compute_cluster_labels(
    workspace_cache: WorkspaceCache, env: str | None, method: str, progress: Progress
) -> list[Label]:
    """Cluster the latest embedding by `method`, and return the largest clusters as unsaved labels."""
    validate_name(method, CLUSTERING_METHODS, "method")
    table = load_updated_steps(workspace_cache, env, progress).table
    categories = table.get_categories(method)
    return [
        Label(name=name, steps=convert_mask_to_spans(table, categories.codes == code))
        for code, name in enumerate(categories.labels)
        if code
    ]


def find_decision_points(
    workspace_cache: WorkspaceCache,
    env: str | None,
    radius: float,
    count: int,
    condition_name: str | None,
    progress: Progress,
) -> list[DecisionPoint]:
    """Return the top `count` decision points of one condition, in the latest embedding of observations."""
    if not MIN_RADIUS <= radius <= MAX_RADIUS:
        raise VisitorError(f"radius must be from {MIN_RADIUS} to {MAX_RADIUS}, got {radius}.")
    if count <= 0:
        raise VisitorError(f"count must be at least 1, got {count}.")
    query = SelectionQuery()
    if condition_name:
        environment = workspace_cache.get_environment(env)
        if condition_name not in (names := [condition.name for condition in environment.conditions]):
            raise VisitorError(
                f"{environment.title} has no condition {condition_name!r}. "
                f"Its conditions: {', '.join(map(repr, names))}."
            )
        query = SelectionQuery(focus=(f"{CONDITION}:{condition_name}",))
    embedded_steps = load_updated_steps(workspace_cache, env, progress, "observations")
    return embedded_steps.find_decision_points(query, radius, count)[1]
