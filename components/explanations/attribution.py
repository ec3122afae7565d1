"""An attribution as a heatmap overlay or a bar chart."""

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.explanations.methods import Attribution
from rlvisitor.components.common.bar_charts import Chart, build_signed_chart, format_feature_labels

POSITIVE_COLOUR = np.array([255, 70, 20], np.float32)
NEGATIVE_COLOUR = np.array([40, 140, 255], np.float32)
PEAK_COLOUR = np.array([255, 235, 90], np.float32)
# A smaller image is enlarged by the largest integer factor that keeps it within this many pixels.
TARGET_IMAGE_SIZE = 336


def render_overlay(image: Array, heatmap: Array) -> Array:
    """Blend `heatmap`, scaled to its own maximum, over a greyscale copy of the RGB `image`.

    The image is grey so that all colour is attribution.
    """
    zoom = max(1, TARGET_IMAGE_SIZE // max(image.shape[:2]))
    size = (image.shape[1] * zoom, image.shape[0] * zoom)
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_NEAREST)
    # Scale by a high quantile, since a few extreme pixels would leave the others invisible.
    scale = np.quantile(np.abs(heatmap), 0.998) or np.abs(heatmap).max() or 1
    heatmap = cv2.resize(np.clip(heatmap / scale, -1, 1).astype(np.float32), size)[:, :, None]
    peak_weight = np.clip(2 * heatmap - 1, 0, 1)
    positive_colour = POSITIVE_COLOUR + peak_weight * (PEAK_COLOUR - POSITIVE_COLOUR)
    colour = np.where(heatmap < 0, NEGATIVE_COLOUR, positive_colour)
    alpha = np.minimum(1.2 * np.abs(heatmap), 0.7)
    blended_image: Array = (grey[:, :, None] * (0.85 * (1 - alpha)) + colour * alpha).astype(np.uint8)
    return blended_image


def build_attribution_chart(attribution: Attribution, parts: tuple[ObservationPart, ...]) -> Chart | None:
    """Build a chart with a bar for each vector feature, or return None if there is none."""
    vector_parts = [part for part in parts if part.kind == "vector" and part.key in attribution.parts]
    if not vector_parts:
        return None
    values = np.concatenate([attribution.parts[part.key].ravel() for part in vector_parts])
    labels = [label for part in vector_parts for label in format_feature_labels(part)]
    return build_signed_chart("Attribution", "", labels, values[None], np.abs(values).max(keepdims=True))
