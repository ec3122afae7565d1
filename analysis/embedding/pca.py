"""PCA: the reduction before every embedding, the linear embedding, and the others' initialisation."""

from dataclasses import dataclass, replace

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.embedding.features import FeatureBlock, Standardiser

MAX_COMPONENTS = 50


@dataclass(frozen=True)
class PcaReducer:
    """Standardisation of feature blocks, followed by projection onto the leading principal axes."""

    mean: Array
    scale: Array
    axes: Array
    """Shape (feature_count, component_count)."""

    @classmethod
    def fit(cls, sample: list[FeatureBlock]) -> PcaReducer:
        standardiser = Standardiser.fit(sample)
        return cls(standardiser.mean, standardiser.scale, _compute_principal_axes(standardiser(sample)))

    def __call__(self, blocks: list[FeatureBlock]) -> Array:
        if len(blocks) == 1 and blocks[0].has_shared_unit and blocks[0].values.dtype == np.uint8:
            # uint8 values are finite and bounded, so they need no clipping and one pass suffices.
            centred_values = np.subtract(blocks[0].values, self.mean, dtype=np.float32)
            features: Array = centred_values @ self.axes * self.scale.max()
        else:
            features = Standardiser(self.mean, self.scale)(blocks) @ self.axes
        return features

    def align_to(self, sample: list[FeatureBlock], reference: Array) -> PcaReducer:
        """Rotate or reflect the two leading axes, so that `sample` best matches its `reference` positions.

        Distances are preserved. The nonlinear methods are initialised from these two components, so their
        embeddings get the same orientation.
        """
        if min(self.axes.shape[1], reference.shape[1]) < 2:
            return self
        left, _, right = np.linalg.svd(self(sample)[:, :2].T @ reference[:, :2])
        axes = np.hstack([self.axes[:, :2] @ left @ right, self.axes[:, 2:]])
        return replace(self, axes=np.ascontiguousarray(axes, np.float32))


def get_leading_components(features: Array) -> Array:
    """Return the first two columns of `features`, padded with zeros if there are fewer."""
    return np.pad(features[:, :2], ((0, 0), (0, max(0, 2 - features.shape[1]))))


def compute_initial_positions(features: Array, seed: int) -> Array:
    """Compute the PCA initialisation for UMAP and t-SNE.

    Game states form many disconnected clusters, which other initialisations scatter at random.
    """
    positions = get_leading_components(features)
    positions = positions - np.median(positions, axis=0)
    # Compress heavy tails. Otherwise most states start in a small region and never spread out.
    positions = np.arcsinh(positions / (np.median(np.abs(positions).max(axis=1)) or 1))
    jitter = np.random.default_rng(seed).normal(0, 1e-3, positions.shape)
    return np.asarray(positions / positions.std(axis=0).max() + jitter, np.float32)


def _compute_principal_axes(centred_values: Array) -> Array:
    """Run randomised PCA (Halko et al., 2011).

    This does not use scikit-learn, so that it can run while another thread imports UMAP.
    """
    basis_size = min(MAX_COMPONENTS + 10, centred_values.shape[1])
    basis = np.random.default_rng(0).standard_normal((centred_values.shape[1], basis_size), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(centred_values.T @ (centred_values @ basis))[0]
    projections = (centred_values @ basis).astype(np.float64)
    axes = basis @ np.linalg.eigh(projections.T @ projections)[1][:, ::-1][:, :MAX_COMPONENTS]
    # The sign of an eigenvector is arbitrary. Fixing it keeps the embedding from flipping.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return np.ascontiguousarray(axes * signs, np.float32)
