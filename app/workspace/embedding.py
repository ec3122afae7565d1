"""Fitting and querying maps: two-dimensional embeddings of an environment's states."""

from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.embedding.decision_point_ranking import DecisionPoint
from rlvisitor.analysis.embedding.decision_points import DEFAULT_RADIUS
from rlvisitor.analysis.embedding.quality import EmbeddingQuality
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.policy_loading import list_network_layers
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.embedding.fit import create_embedding, get_default_settings
from rlvisitor.app.workflows.explore.embedded_steps import SimilarStep
from rlvisitor.app.workflows.explore.queries import (
    compute_cluster_labels,
    find_decision_points,
    find_similar_steps,
    load_updated_steps,
)
from rlvisitor.app.workspace.arguments import drop_unset_options, unset
from rlvisitor.app.workspace.base import WorkspaceBase
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository, EmbeddingSpec


class EmbeddingMethods(WorkspaceBase):
    """The methods of `Workspace` for maps."""

    @retry_without_corrupt_files
    @reject_unknown_options
    def embed(
        self,
        env: str | None = None,
        *,
        method: str = unset("umap"),
        source: str = unset("observations"),
        encoder: IdLike | None = unset(None),  # noqa: B008
        layer: str | None = unset(None),
        neighbours: int = unset(12),
        min_distance: float = unset(0.1),
        perplexity: float = unset(30),
        seed: int = unset(0),
        x: str | None = unset(None),
        y: str | None = unset(None),
    ) -> EmbeddingSpec:
        """Fit one map over all episodes of an environment.

        If no keyword option is passed and the states were imported with coordinates, those are the map.

        Args:
            env: The environment. Defaults to the one added last.
            method: "umap", "action-angle", "densmap", "tsne", "pca", or "columns" to plot `x` and `y`.
            source: What to embed: "observations", "activations" or "transitions".
            encoder: For activations, the agent whose network encodes every state, whichever agent visited it.
            layer: For activations, a name from `layers`. Defaults to the last hidden layer.
            neighbours: The `n_neighbors` of the UMAP methods and densMAP.
            min_distance: The `min_dist` of the UMAP methods and densMAP.
            perplexity: The perplexity of t-SNE.
            seed: The method's random seed.
            x: For "columns", the step table's column on the horizontal axis.
            y: For "columns", the step table's column on the vertical axis.

        Returns:
            The stored map, with its `id` and `settings`.

        Raises:
            VisitorError: If the environment is not in the workspace, or the settings are invalid.
        """
        environment = self.store.load_catalog().get_environment(env)
        options = drop_unset_options(
            method=method,
            source=source,
            encoder=encoder,
            layer=layer,
            neighbours=neighbours,
            min_distance=min_distance,
            perplexity=perplexity,
            seed=seed,
            x=x,
            y=y,
        )
        settings = (
            validate_options(EmbeddingSettings, **options) if options else get_default_settings(environment)
        )
        return create_embedding(self.store, environment, settings, self.progress, self._trust)

    def maps(self) -> list[EmbeddingSpec]:
        """List the stored maps.

        Returns:
            The maps, newest first, followed by those that were fitted for a layer of Explore.
        """
        return EmbeddingRepository(self.store).list_specs()

    def layers(self, agent_id: IdLike) -> dict[str, str]:
        """List the network layers whose activations `embed` can map.

        Args:
            agent_id: The agent.

        Returns:
            A description of each layer, by the name that `embed` takes as `layer`.

        Raises:
            VisitorError: If the agent does not exist, or its network cannot be loaded.
        """
        return list_network_layers(self.store, get_id(agent_id), self._trust)

    @retry_without_corrupt_files
    def fidelity(self, env: str | None = None) -> EmbeddingQuality:
        """Measure how well the latest map preserves each state's nearest neighbours.

        Args:
            env: The environment. Defaults to the one added last.

        Returns:
            The map's neighbour `recall`, and the distortion around each of its steps.

        Raises:
            VisitorError: If the environment is not in the workspace.
        """
        return load_updated_steps(self._cache, env, self.progress).quality

    @retry_without_corrupt_files
    def similar(self, episode_id: IdLike, t: int, count: int = 10) -> list[SimilarStep]:
        """Find a state's nearest neighbours in the input space of the latest map, one for each visit.

        Args:
            episode_id: The episode.
            t: The step's index, from 0.
            count: The maximum number of neighbours.

        Returns:
            The neighbours, nearest first, each with `episode`, `t` and `distance`.

        Raises:
            VisitorError: If the episode does not exist, or `t` or `count` is out of range.
        """
        return find_similar_steps(self._cache, get_id(episode_id), t, count, self.progress)

    @retry_without_corrupt_files
    def clusters(self, method: str = "st-dbscan", env: str | None = None) -> list[Label]:
        """Cluster the steps on the latest map.

        Args:
            method: "st-dbscan" or "hdbscan".
            env: The environment. Defaults to the one added last.

        Returns:
            The largest clusters, as labels that are not stored.

        Raises:
            VisitorError: If `method` is unknown, or the environment is not in the workspace.
        """
        return compute_cluster_labels(self._cache, env, method, self.progress)

    @retry_without_corrupt_files
    def decisions(
        self,
        env: str | None = None,
        radius: float = DEFAULT_RADIUS,
        count: int = 20,
        condition: str | None = None,
    ) -> list[DecisionPoint]:
        """Find the decision points, where episodes diverge on the latest map of observations.

        Args:
            env: The environment. Defaults to the one added last.
            radius: The distance within which states are merged, as a fraction of the map's size.
            count: The maximum number of decision points.
            condition: The name of the condition whose episodes are used. Defaults to the environment's first.

        Returns:
            The decision points, highest `score` first.

        Raises:
            VisitorError: If the environment or `condition` is not in the workspace, or `radius` or `count` is
                out of range.
        """
        return find_decision_points(self._cache, env, radius, count, condition, self.progress)
