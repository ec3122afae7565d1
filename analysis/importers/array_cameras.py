"""The colour images among named arrays, as the cameras whose frames the player shows."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from rlvisitor.analysis.core.cameras import IMAGE_CODEC, CameraSource, PacketStream
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.importers.space_inference import convert_stream


def is_camera_array(rows: RowStream) -> bool:
    """Return whether each row is one 8-bit RGB image, with its channels first or last."""
    if rows.dtype != np.uint8 or rows.ndim != 4:
        return False
    part = convert_stream("", rows)[0]
    return part.kind == "image" and part.shape[0] == 3


def create_array_camera(rows: RowStream, is_observed: bool) -> CameraSource:
    """Describe the camera `rows`. Unless the observation already stores its frames, they become PNG files."""
    part, images = convert_stream("", rows)
    _, height, width = part.shape
    if is_observed:
        return CameraSource(height, width)
    indices = np.arange(len(rows))
    stream = PacketStream(IMAGE_CODEC, partial(_encode_images, images))
    return CameraSource(height, width, [stream], np.column_stack([indices, indices]))


def _encode_images(images: RowStream) -> Iterator[bytes]:
    for block in images.read_blocks():
        for image in block:
            yield cv2.imencode(".png", np.ascontiguousarray(image[::-1].transpose(1, 2, 0)))[1].tobytes()
