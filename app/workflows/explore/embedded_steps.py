"""An environment's step table with one of its embeddings, and the results computed from them on demand."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.annotation.clusters import CLUSTERING_METHODS, renumber_by_size
from rlvisitor.analysis.annotation.label_masks import (
    build_automatic_masks,
    build_label_masks,
    convert_masks_to_categories,
)
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import Environment, build_short_titles
from rlvisitor.analysis.core.columns import CONDITION, DISAGREEMENT, DISTORTION, FINDING, FIRST_AGREEMENT
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.selection import (
    Selection,
    SelectionQuery,
    find_condition_rows,
    list_row_conditions,
    select_steps,
)
from rlvisitor.analysis.core.steps import Categories, StepTable
from rlvisitor.analysis.diagnosis.checks import build_finding_categories
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.analysis.diagnosis.policy_diff import PolicyDiff
from rlvisitor.analysis.embedding.decision_point_ranking import DecisionPoint, rank_decision_points
from rlvisitor.analysis.embedding.decision_points import DecisionGraph, build_decision_graph
from rlvisitor.analysis.embedding.quality import (
    EmbeddingQuality,
    compute_embedding_quality,
    find_similar_rows,
    sample_candidate_rows,
)
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.analysis.embedding.spatial_index import EmbeddingIndex
from rlvisitor.app.workflows.common.agent_compatibility import find_comparable_agents
from rlvisitor.app.workflows.diagnostics.findings import get_findings
from rlvisitor.app.workflows.diagnostics.policy_outputs import read_policy_diff
from rlvisitor.app.workflows.embedding.fit import read_positions, read_rows
from rlvisitor.app.workflows.embedding.lookup import find_observation_embedding
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository, EmbeddingSpec
from rlvisitor.cache.store import Store

MAX_CLUSTERS = 18
DEFAULT_DECISION_POINT_COUNT = 10
SELECTION_CACHE_SIZE = 8


class SimilarStep(NamedTuple):
    """A step whose state is near a query state in feature space."""

    episode: str
    t: int
    distance: float
    """The Euclidean distance, in units of the states' total standard deviation."""


@dataclass(eq=False)
class EmbeddedSteps:
    """A step table, its positions in one embedding, and cached selections, clusters and findings."""

    store: Store
    run_in_worker: Callable[..., Any]
    """Calls `function(*args)`. The server passes a worker process, to avoid importing large libraries."""
    environment: Environment
    table: StepTable
    usable_embeddings: list[EmbeddingSpec]
    """The embeddings that can show the environment's episodes, the default one first."""
    labels: tuple[Label, ...]
    embedding: EmbeddingSpec | None
    requested_settings: EmbeddingSettings | None = None
    """If `embedding` is None, the settings of the auxiliary embedding that must be created, if any."""
    has_automatic_labels: bool = True
    stored_embeddings: Sequence[EmbeddingSpec] = ()
    """Includes the unusable embeddings, whose stored positions still resolve a lasso drawn on them."""

    def __post_init__(self) -> None:
        table = self.table
        if self.embedding is None:
            positions, self.pending_episode_count = np.full((len(table), 2), np.nan), len(table.episodes)
        else:
            positions, self.pending_episode_count = read_positions(self.store, self.embedding, table)
        self.spatial_index = EmbeddingIndex(positions)
        self.comparable_agents = find_comparable_agents(self.store, self.environment)
        self.table = table.with_computed_columns(
            {
                "label": self._compute_label_categories,
                FINDING: lambda: build_finding_categories(self.table, self.findings),
            }
            | ({FIRST_AGREEMENT: self._compute_first_agreement} if len(self.comparable_agents) > 1 else {})
            | {
                method: partial(self._compute_clusters, method)
                for method in CLUSTERING_METHODS
                if self.embedding
            },
            ({DISTORTION: lambda: self.quality.distortion} if self.has_feature_space else {})
            | ({DISAGREEMENT: self._get_disagreement} if len(self.comparable_agents) > 1 else {}),
        )
        self._get_selection = lru_cache(SELECTION_CACHE_SIZE)(self._compute_selection)
        self._get_lasso_positions = lru_cache(1)(
            lambda embedding_index: read_positions(self.store, self.stored_embeddings[embedding_index], table)
        )
        self._lock = threading.Lock()
        self._caches: dict[object, Callable[..., Any]] = {}
        self._get_decision_points = lru_cache(1)(self._compute_decision_points)

    @property
    def is_transition_embedding(self) -> bool:
        return self.embedding is not None and self.embedding.settings.source == "transitions"

    @cached_property
    def has_images(self) -> bool:
        """Whether any episode has rendered frames, or any agent has image observations."""
        return any(not episode.no_frames_reason for episode in self.environment.episodes) or any(
            part.kind == "image" for agent in self.environment.agents for part in agent.spec.observation
        )

    @property
    def has_feature_space(self) -> bool:
        """Whether the embedding is computed from PCA features, as opposed to two columns."""
        return self.embedding is not None and self.embedding.settings.method != "columns"

    @property
    def is_missing_features(self) -> bool:
        return self.has_feature_space and not (
            self.embedding and EmbeddingRepository(self.store).has_features(self.embedding.id)
        )

    @property
    def default_colour_column(self) -> str:
        is_action_based = self.is_transition_embedding or (
            self.embedding and self.embedding.settings.method == "action-angle"
        )
        return "action" if is_action_based and "action" in self.table.columns else "agent"

    @cached_property
    def background_index(self) -> EmbeddingIndex | None:
        """For an embedding of transitions, the latest embedding of observations, scaled to the same box."""
        observation_spec = find_observation_embedding(self.usable_embeddings)
        if not (observation_spec and self.is_transition_embedding):
            return None
        left, right, bottom, top = self.spatial_index.default_box
        normalised_positions = EmbeddingIndex(
            read_positions(self.store, observation_spec, self.table)[0]
        ).normalise_positions()
        return EmbeddingIndex(
            (normalised_positions * [right - left, top - bottom] + [left, bottom]).astype(np.float32)
        )

    @cached_property
    def quality(self) -> EmbeddingQuality:
        positions = self.spatial_index.positions
        rows = sample_candidate_rows(self._features, positions)
        quality: EmbeddingQuality = self.run_in_worker(
            compute_embedding_quality, self._features[rows], positions[rows], positions
        )
        return quality

    @cached_property
    def findings(self) -> list[Finding]:
        return get_findings(self.store, self.environment, lambda: self.table)

    @cached_property
    def policy_diff(self) -> PolicyDiff | None:
        """The policy diff of `comparable_agents`, or None if it is not computed yet or there is only one."""
        return (
            read_policy_diff(self.store, self.environment, self.table, self.comparable_agents)
            if len(self.comparable_agents) > 1
            else None
        )

    def memoise[Result](self, function: Callable[..., Result], cache_size: int) -> Callable[..., Result]:
        """Return `function` with an LRU cache that lives as long as this object.

        A module-level cache would keep outdated `EmbeddedSteps` in memory.
        """
        return self._caches.setdefault(function, lru_cache(cache_size)(function))

    def find_similar_steps(self, row: int, count: int) -> list[SimilarStep]:
        matches = find_similar_rows(self._features, self.table.starts, row, count)
        steps = ((*self.table.locate_row(similar_row), distance) for similar_row, distance in matches)
        return [SimilarStep(episode.info.id, t, distance) for episode, t, distance in steps]

    def select(self, query: SelectionQuery) -> Selection:
        # Several callbacks request a new selection concurrently. The lock makes only one compute it.
        with self._lock:
            return self._get_selection(query)

    def validate_query(self, query: SelectionQuery) -> None:
        """Check the parts of `query` for which `select` raises no error.

        Raises:
            QueryError: If `query.expression` is invalid.
            VisitorError: If `query.focus` names a condition that the environment lacks.
        """
        condition_names = [condition.name for condition in self.environment.conditions]
        for column, _, key in (token.partition(":") for token in query.focus):
            if column == CONDITION:
                validate_name(key, condition_names, "condition")
        if query.expression and (error := self.select(query).error):
            raise error

    def choose_condition(self, query: SelectionQuery) -> Condition:
        """Return the condition for the statistics of a selection, which never pool conditions.

        That is the environment's first condition with a selected step, else the first that `query` focuses.
        """
        conditions = self.environment.conditions
        focused_conditions = [entry for entry in conditions if f"{CONDITION}:{entry.name}" in query.focus]
        selected_mask = self.select(query).highlighted_or_visible
        candidates = focused_conditions or conditions
        return (list_row_conditions(self.table, candidates, selected_mask) or candidates)[0]

    def format_condition(self, condition: Condition) -> str:
        """Return the title of `condition`, or "" if the environment has no other."""
        conditions = self.environment.conditions
        return build_condition_titles(conditions)[condition.name] if len(conditions) > 1 else ""

    def find_decision_points(
        self, query: SelectionQuery, radius: float, count: int = DEFAULT_DECISION_POINT_COUNT
    ) -> tuple[DecisionGraph, list[DecisionPoint]]:
        """Return the decision graph and its top `count` points.

        The graph has the highlighted, or else visible, steps in the condition of `choose_condition`.
        """
        return self._get_decision_points(query, radius, count)

    def _compute_decision_points(
        self, query: SelectionQuery, radius: float, count: int
    ) -> tuple[DecisionGraph, list[DecisionPoint]]:
        condition_mask = find_condition_rows(self.table, self.choose_condition(query))
        included_mask = self.select(query).highlighted_or_visible & condition_mask
        graph = build_decision_graph(
            self.spatial_index.normalise_positions(), included_mask, self.table.row_episode_indices, radius
        )
        return graph, rank_decision_points(self.table, graph, count)

    @cached_property
    def _features(self) -> Array:
        if self.embedding is None or not self.has_feature_space:
            raise VisitorError(
                "A map with method='columns' shows its two columns exactly, and has no feature space."
            )
        return read_rows(self.store, self.embedding, "features", self.table)[0]

    def _compute_selection(self, query: SelectionQuery) -> Selection:
        """Evaluate `query`, resolving its lasso on the embedding on which it was drawn.

        A lasso thus selects the same steps in every embedding. It is ignored if its embedding was deleted.
        """
        embedding_ids = [spec.id for spec in self.stored_embeddings]
        if not query.lasso or query.lasso_embedding_id in ("", self.embedding and self.embedding.id):
            return select_steps(self.table, self.spatial_index.positions, query)
        if query.lasso_embedding_id not in embedding_ids:
            return select_steps(self.table, self.spatial_index.positions, replace(query, lasso=()))
        lasso_positions = self._get_lasso_positions(embedding_ids.index(query.lasso_embedding_id))[0]
        return select_steps(self.table, self.spatial_index.positions, query, lasso_positions)

    def _compute_clusters(self, method: str) -> Categories:
        cluster_ids = self.run_in_worker(
            CLUSTERING_METHODS[method],
            self.spatial_index.normalise_positions(),
            self.table.row_episode_indices,
        )
        codes = renumber_by_size(cluster_ids, MAX_CLUSTERS)
        keys = [str(code) for code in range(1, codes.max() + 1)]
        return Categories(codes, ("", *keys), ("none", *(f"Cluster {key}" for key in keys)))

    def _get_disagreement(self) -> Array:
        return self.policy_diff.disagreement if self.policy_diff else np.full(len(self.table), np.nan)

    def _compute_first_agreement(self) -> Categories:
        agent_indices = (
            self.policy_diff.first_agreeing_index if self.policy_diff else np.full(len(self.table), -1)
        )
        titles = build_short_titles(self.comparable_agents)
        if agent_indices.min() >= 0:
            return Categories(agent_indices, (*titles,), (*titles.values(),))
        return Categories(agent_indices + 1, ("", *titles), ("not evaluated", *titles.values()))

    def _compute_label_categories(self) -> Categories:
        user_masks = build_label_masks(self.table, self.labels)
        automatic_masks = build_automatic_masks(self.table) if self.has_automatic_labels else {}
        # An imported label, or one from an older version, can have an automatic label's name.
        used_names = {label.name for label in self.labels}
        automatic_masks = {
            make_unique_name(f"{name} (automatic)", used_names) if name in used_names else name: mask
            for name, mask in automatic_masks.items()
        }
        return convert_masks_to_categories(automatic_masks | user_masks, len(self.table))
