"""Encoding and composition of frames and image observations."""

import base64
import math
from collections.abc import Sequence

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ObservationPart

GUTTER = 2
GUTTER_GREY = 128
MIN_VIDEO_WIDTH = 320
# The player shows no more, and a browser without a GPU cannot scale larger images at 30 frames/s.
MAX_JPEG_SIDE = 640
JPEG_ENCODER_PARAMS = (cv2.IMWRITE_JPEG_QUALITY, 85)
HIGHLIGHT_COLOUR = (255, 146, 43)

# Embeddings and game frames repeat exact pixel values. Unfiltered, they are 25% smaller and decode faster.
PNG_ENCODER_PARAMS = (
    cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE,
    cv2.IMWRITE_PNG_COMPRESSION, 1,
    cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_DEFAULT,
)  # fmt: skip


def encode_png(image: Array) -> bytes:
    """Encode an RGB or RGBA array as PNG."""
    conversion = cv2.COLOR_RGBA2BGRA if image.shape[2] == 4 else cv2.COLOR_RGB2BGR
    return cv2.imencode(".png", cv2.cvtColor(image, conversion), PNG_ENCODER_PARAMS)[1].tobytes()


def encode_jpeg(image: Array) -> bytes:
    """Encode an RGB array as JPEG, reduced by a whole factor to at most `MAX_JPEG_SIDE` pixels a side."""
    if (factor := math.ceil(max(image.shape[:2]) / MAX_JPEG_SIDE)) > 1:
        size = [max(side // factor, 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), JPEG_ENCODER_PARAMS)[1].tobytes()


def encode_data_uri(content: bytes, subtype: str) -> str:
    """Encode an image file as a data URI with the media type `image/<subtype>`."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def encode_svg_uri(shapes: str, width: int, height: int) -> str:
    """Encode SVG elements as a data URI, in a view box of `width` by `height`."""
    attributes = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    return encode_data_uri(
        f'<svg {attributes} fill="none" stroke-linecap="round">{shapes}</svg>'.encode(), "svg+xml"
    )


def add_progress_bar(frame: Array, step: int, important_step: int, length: int) -> Array:
    """Upscale a clip's frame, and append a progress bar that marks `important_step`.

    The frame of `important_step` also gets a border. Both steps count from the start of the clip, which has
    `length` frames.
    """
    scale = max(1, MIN_VIDEO_WIDTH // frame.shape[1])
    scaled_frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    height, width = scaled_frame.shape[:2]
    thickness = max(3, width // 60)
    if step == important_step:
        cv2.rectangle(scaled_frame, (0, 0), (width - 1, height - 1), HIGHLIGHT_COLOUR, 2 * thickness)
    bar = np.full((2 * thickness, width, 3), 40, np.uint8)
    bar[:, : (step + 1) * width // length] = 170
    marker_start = important_step * width // length
    marker_end = max((important_step + 1) * width // length, marker_start + 2)
    bar[:, marker_start:marker_end] = HIGHLIGHT_COLOUR
    return np.vstack([scaled_frame, bar])


def concatenate_images(images: Sequence[Array]) -> Array:
    """Concatenate RGB images of equal height horizontally, with gutters between them."""
    gutter = np.full((len(images[0]), 2 * GUTTER, 3), GUTTER_GREY, np.uint8)
    return np.hstack([part for image in images for part in (gutter, image)][1:])


def render_observation(observation: Observation, parts: tuple[ObservationPart, ...]) -> Array | None:
    """Arrange an observation's image tiles in a grid, oldest frame first. Returns None if it has no image."""
    tiles = [
        tile
        for part in parts
        if part.kind == "image"
        for tile in split_into_tiles(observation[part.key], part)
    ]
    if not tiles:
        return None
    height, width = (max(tile.shape[axis] for tile in tiles) + GUTTER for axis in (0, 1))
    column_count = math.ceil(math.sqrt(len(tiles)))
    row_count = math.ceil(len(tiles) / column_count)
    canvas = np.full((row_count * height - GUTTER, column_count * width - GUTTER, 3), GUTTER_GREY, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // column_count * height, index % column_count * width
        canvas[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return canvas


def split_into_tiles(image: Array, part: ObservationPart) -> Array:
    """Split a channels-first image into uint8 tiles of shape (count, height, width, channels).

    Each RGB frame is one tile, and otherwise each channel is. Other dtypes are min-max scaled.
    """
    if image.dtype != np.uint8:
        image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        image = ((image - image.min()) / (np.ptp(image) or 1) * 255).astype(np.uint8)
    channels = 3 if part.unstacked_shape[0] == 3 else 1
    return image.reshape(-1, channels, *image.shape[1:]).transpose(0, 2, 3, 1)
