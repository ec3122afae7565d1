"""Projection of states to image pixels, and their coverage of the image. Neither depends on colours."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.embedding.spatial_index import Box, EmbeddingIndex

MIN_RELATIVE_OPACITY = 0.45
DENSITY_CELL_SIZE = 4
DENSITY_BANDS = 6
# One entry for the visible states, and one for the highlighted ones.
POINTS_CACHE_SIZE = 2


@dataclass(frozen=True)
class Viewport:
    """A region of an embedding, and the size in pixels of the image that shows it."""

    box: Box
    width: int
    height: int
    pixel_ratio: float = 1.0
    """Image pixels per CSS pixel."""

    def to_pixels(self, x: Array, y: Array) -> tuple[Array, Array]:
        left, right, bottom, top = self.box
        return (x - left) * (self.width / (right - left)), (top - y) * (self.height / (top - bottom))


class ProjectedPoints:
    """The pixels of the rows in `mask`, in drawing order. All of them must be inside the viewport."""

    def __init__(self, spatial_index: EmbeddingIndex, viewport: Viewport, mask: Mask) -> None:
        self._viewport = viewport
        self.rows, x, y = spatial_index.get_shuffled_points(mask)
        x, y = viewport.to_pixels(x, y)
        height, width = self._shape = viewport.height, viewport.width
        self.pixels = np.minimum(y.astype(np.int32), height - 1) * width
        self.pixels += np.minimum(x.astype(np.int32), width - 1)
        counts = np.bincount(self.pixels, minlength=height * width)
        self._counts = counts.reshape(self._shape).astype(np.float32)
        self._alphas: dict[tuple[float, str, float], Array] = {}
        self._top_rows: dict[tuple[float, str], Array] = {}

    @cached_property
    def density_alpha(self) -> Array:
        """The alpha channel of a banded Gaussian kernel density estimate. The density doubles per band."""
        height, width = self._shape
        cell = DENSITY_CELL_SIZE * self._viewport.pixel_ratio
        downsampled_image = cv2.resize(
            self._counts, (int(width / cell), int(height / cell)), interpolation=cv2.INTER_AREA
        )
        density = cv2.GaussianBlur(downsampled_image, (0, 0), 2.5)
        log_density = np.log2(density / np.quantile(density[density > 0], 0.98) + 1e-9) + DENSITY_BANDS
        levels = np.clip(log_density * 32, 0, 255).astype(np.uint8)
        alpha_by_level = np.interp(np.arange(256), *_build_density_bands()).astype(np.uint8)
        return cv2.LUT(cv2.resize(levels, (width, height)), alpha_by_level)

    def compute_alpha(self, radius: float, shape: str, opacity: float) -> Array:
        """Return the alpha channel of markers with `radius` in CSS pixels."""
        if (radius, shape, opacity) not in self._alphas:
            kernel = _build_marker_kernel(radius * self._viewport.pixel_ratio, shape)
            coverage = cv2.filter2D(self._counts, -1, kernel, borderType=cv2.BORDER_CONSTANT)
            self._alphas[radius, shape, opacity] = _convert_coverage_to_alpha(coverage, radius, opacity)
        return self._alphas[radius, shape, opacity]

    def compute_top_rows(self, radius: float, shape: str, background_mask: Mask | None) -> Array:
        """Return the topmost row at each pixel. Rows in `background_mask` are drawn below all others."""
        kernel = _build_marker_kernel(radius * self._viewport.pixel_ratio, shape)
        if background_mask is not None:
            order = np.argsort(~background_mask.take(self.rows), kind="stable")
            return self._find_top_rows(self.rows[order], self.pixels[order], kernel)
        if (radius, shape) not in self._top_rows:
            self._top_rows[radius, shape] = self._find_top_rows(self.rows, self.pixels, kernel)
        return self._top_rows[radius, shape]

    def _find_top_rows(self, rows: Array, pixels: Array, kernel: Array) -> Array:
        z_order = np.zeros(self._shape, np.float32)
        z_order.ravel()[pixels] = np.arange(1, len(rows) + 1, dtype=np.float32)
        # A marker's antialiased edge must not cover another marker's interior.
        interiors = cv2.dilate(z_order, (kernel >= 0.5).astype(np.uint8))
        top_order = np.where(interiors > 0, interiors, cv2.dilate(z_order, (kernel > 0).astype(np.uint8)))
        return rows.take(top_order.astype(np.int32) - 1)


class ProjectedPointsCache:
    """An LRU cache of projections, so that a new colour or lasso does not project every state again."""

    def __init__(self, spatial_index: EmbeddingIndex) -> None:
        self._project = lru_cache(POINTS_CACHE_SIZE)(partial(_project_packed_mask, spatial_index))

    def __call__(self, viewport: Viewport, mask: Mask) -> ProjectedPoints:
        return self._project(viewport, np.packbits(mask).tobytes())


def _project_packed_mask(spatial_index: EmbeddingIndex, viewport: Viewport, mask: bytes) -> ProjectedPoints:
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=len(spatial_index.x))
    return ProjectedPoints(spatial_index, viewport, bits.view(np.bool_))


def _convert_coverage_to_alpha(coverage: Array, radius: float, opacity: float) -> Array:
    """Convert marker coverage to alpha.

    Large markers are opaque. Small ones are faint when isolated, and opaque in the densest regions.
    """
    if radius >= 2:
        return cv2.convertScaleAbs(np.minimum(coverage, 1), alpha=255 * opacity)
    sample = coverage.ravel()[::7]
    saturation_level = max(float(np.quantile(sample[sample > 0], 0.9)) if sample.any() else 0, 2 / radius)
    alpha_by_level = (np.linspace(0, 1, 256) ** 0.6 * 255 * opacity).astype(np.uint8)
    density_alpha = cv2.LUT(cv2.convertScaleAbs(coverage, alpha=255 / saturation_level), alpha_by_level)
    return cv2.max(
        density_alpha,
        cv2.convertScaleAbs(np.minimum(coverage, 1), alpha=255 * opacity * MIN_RELATIVE_OPACITY),
    )


def _build_density_bands() -> tuple[Array, Array]:
    """Return the knots of a step function from density level to alpha, with ramps for antialiasing."""
    edges = np.arange(1, DENSITY_BANDS + 1) * 32
    alphas = np.arange(DENSITY_BANDS + 1) * 11
    return np.column_stack([edges - 2, edges + 2]).ravel(), np.column_stack([alphas[:-1], alphas[1:]]).ravel()


def _build_marker_kernel(radius: float, shape: str) -> Array:
    """Return the fraction of each surrounding pixel that a marker covers."""
    radius *= 1.25 if shape == "diamond" else 1
    offsets = np.abs(np.arange(-int(radius + 0.5), int(radius + 0.5) + 1))
    norms: dict[str, np.ufunc] = {"disc": np.hypot, "square": np.maximum, "diamond": np.add}
    distance = norms[shape].outer(offsets, offsets)
    coverage: Array = np.clip(radius + 0.5 - distance, 0, 1).astype(np.float32)
    return coverage
