"""Images of a frame stack before and after a change, and of their difference."""

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.components.common.images import split_into_tiles

IMAGE_SIZE = 336
TRAIL_OPACITY = 0.55
MOTION_THRESHOLD = 12
BRIGHTER_COLOUR, DARKER_COLOUR = (80, 180, 255), (255, 146, 43)
# The crop around a small change shows at least this fraction of the frame's width and height.
MIN_CROP_FRACTION = 0.5


def render_image_diff(original: Array, changed: Array, part: ObservationPart) -> list[Array]:
    """Render `original` and `changed`, both cropped to the change, and their full-size difference.

    A rectangle in the third image marks the crop.
    """
    before, after = (_render_motion_trail(split_into_tiles(stack, part)) for stack in (original, changed))
    difference = _select_max_magnitude(changed.astype(np.int16) - original)
    alpha = np.where(difference, np.clip(0.3 + np.abs(difference) / 60, 0, 1), 0)[..., None]
    colour = np.where(difference[..., None] > 0, BRIGHTER_COLOUR, DARKER_COLOUR)
    overlay = 0.6 * before * (1 - alpha) + colour * alpha
    rows, columns = _compute_crop(difference != 0)
    zoom = max(1, IMAGE_SIZE // difference.shape[1])
    size = (difference.shape[1] * zoom, difference.shape[0] * zoom)
    images = [
        cv2.resize(image.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        for image in (before[rows, columns], after[rows, columns], overlay)
    ]
    corners = (columns.start * zoom, rows.start * zoom), (columns.stop * zoom - 1, rows.stop * zoom - 1)
    cv2.rectangle(images[2], *corners, (235, 235, 235), 2)
    return images


def _select_max_magnitude(stack: Array) -> Array:
    """Reduce the first axis to the value with the largest magnitude, keeping its sign."""
    values: Array = np.take_along_axis(stack, np.abs(stack).argmax(axis=0)[None], axis=0)[0]
    return values


def _render_motion_trail(frames: Array) -> Array:
    """Render the newest frame as RGB, with the moving objects of the older frames as a faint trail."""
    frames = frames.astype(np.float32)
    # Drop the black padding from before the episode's start.
    frames = frames[frames.any(axis=(1, 2, 3)) | (np.arange(len(frames)) == len(frames) - 1)]
    foreground = frames - np.median(frames, axis=0)
    is_background = np.abs(foreground[-1]) < MOTION_THRESHOLD
    image = frames[-1] + TRAIL_OPACITY * _select_max_magnitude(foreground) * is_background
    # Gamma correction, since greyscale Atari frames are dark.
    return np.broadcast_to(255 * (image.clip(0, 255) / 255) ** 0.75, (*image.shape[:2], 3))


def _compute_crop(is_changed: Array) -> tuple[slice, slice]:
    """Return the rows and columns of a window around the changed pixels, with the frame's aspect ratio."""
    extents = [np.flatnonzero(is_changed.any(axis=axis))[[0, -1]] for axis in (1, 0)]
    axes = list(zip(extents, is_changed.shape, strict=True))
    required_fraction = max((last - first + 1) / size + 0.2 for (first, last), size in axes)
    fraction = min(1, max(MIN_CROP_FRACTION, required_fraction))
    windows = []
    for (first, last), size in axes:
        length = round(fraction * size)
        start = int(np.clip((first + last + 1 - length) // 2, 0, size - length))
        windows.append(slice(start, start + length))
    return windows[0], windows[1]
