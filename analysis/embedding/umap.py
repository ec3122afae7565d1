"""UMAP and densMAP embeddings."""

import warnings

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.action_angle_umap import DirectionTargets, refine_umap_directions
from rlvisitor.analysis.embedding.pca import compute_initial_positions
from rlvisitor.analysis.embedding.settings import EmbeddingSettings


def fit_umap(features: Array, settings: EmbeddingSettings, targets: DirectionTargets | None) -> Array:
    """Embed the rows of `features` in two dimensions. With `targets`, refine them by action-angle UMAP."""
    from umap import UMAP

    is_densmap = settings.method == "densmap"
    model = UMAP(
        n_neighbors=min(settings.neighbours, len(features) - 1),
        min_dist=settings.min_distance,
        densmap=is_densmap,
        init=compute_initial_positions(features, settings.seed),
        n_epochs=200 if is_densmap or len(features) < 10_000 else 100,
        random_state=settings.seed,
        compatibility_layout=False,
    )
    with warnings.catch_warnings():
        # A disconnected neighbour graph is expected when episodes visit disjoint states.
        warnings.filterwarnings("ignore", message=".*(not fully connected|disconnected)")
        positions = np.asarray(model.fit_transform(features))
    return positions if targets is None else refine_umap_directions(model, targets, settings.seed)
