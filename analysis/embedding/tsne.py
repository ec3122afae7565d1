"""t-SNE embeddings."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.action_angle_umap import DirectionTargets
from rlvisitor.analysis.embedding.pca import compute_initial_positions
from rlvisitor.analysis.embedding.settings import EmbeddingSettings


def fit_tsne(features: Array, settings: EmbeddingSettings, _targets: DirectionTargets | None) -> Array:
    """Embed the rows of `features` in two dimensions."""
    from sklearn.manifold import TSNE

    model = TSNE(
        perplexity=min(settings.perplexity, (len(features) - 1) / 3),
        init=compute_initial_positions(features, settings.seed) * 1e-4,
        max_iter=500,
        random_state=settings.seed,
    )
    return np.asarray(model.fit_transform(features))
