"""The registry of nonlinear embedding methods."""

from collections.abc import Callable
from dataclasses import dataclass

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.action_angle_umap import DirectionTargets
from rlvisitor.analysis.embedding.settings import EmbeddingSettings, Method
from rlvisitor.analysis.embedding.tsne import fit_tsne
from rlvisitor.analysis.embedding.umap import fit_umap

# Fewer unique states have no neighbourhood structure to preserve, and are embedded by PCA.
MIN_STATES = 8


@dataclass(frozen=True)
class EmbeddingMethod:
    fit: Callable[[Array, EmbeddingSettings, DirectionTargets | None], Array]
    max_landmarks: int
    """The maximum number of states passed to `fit`. The others are interpolated from these."""
    module_name: str
    """The library that `fit` imports."""


NONLINEAR_METHODS: dict[Method, EmbeddingMethod] = {
    "umap": EmbeddingMethod(fit_umap, 60_000, "umap"),
    "action-angle": EmbeddingMethod(fit_umap, 60_000, "umap"),
    "densmap": EmbeddingMethod(fit_umap, 60_000, "umap"),
    "tsne": EmbeddingMethod(fit_tsne, 8_000, "sklearn.manifold"),
}
