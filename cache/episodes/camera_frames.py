"""The frames of imported cameras, decoded on demand."""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.cameras import IMAGE_CODEC, create_decoder, import_av
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.cache.episodes.camera_packets import PacketReader
from rlvisitor.cache.episodes.format import StreamLayout
from rlvisitor.cache.io.chunked_array import ChunkedArray
from rlvisitor.cache.io.lazy_array import LazyArray

# The Compare page plays up to four episodes in sync, each with up to four cameras.
DECODER_CACHE_SIZE = 16
# The player requests 15 frames ahead, over several connections, so requests arrive out of order.
MAX_RECENT_FRAMES = 24
MAX_RECENT_PIXELS = 8_000_000
# Cameras are scaled down until their grid has no longer side than this.
MAX_GRID_SIDE = 1280


class FrameSequence(LazyArray):
    """The T+1 images of an episode, which are computed one at a time."""

    dtype = np.dtype(np.uint8)
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Array) -> Array:
        images = np.empty((len(rows), *self.shape[1:]), self.dtype)
        # Read in ascending order, because seeking backwards decodes from a keyframe again.
        for position in np.argsort(rows):
            images[position] = self._read_row(int(rows[position]))
        return images


class DecodedFrames(FrameSequence):
    """One camera's RGB frames. The last step's frame is repeated as the final one.

    Args:
        packets: The camera's packets.
        packet_indices: The episode's rows of `CameraSource.packet_indices`.
        episode_index: The episode's index in its bundle. Each has a decoder, which keeps its position.
    """

    def __init__(self, packets: PacketReader, packet_indices: ChunkedArray, episode_index: int) -> None:
        self._packets, self._packet_indices, self._episode_index = packets, packet_indices, episode_index
        self.shape = (len(packet_indices) + 1, packets.layout.height, packets.layout.width, 3)

    def _read_row(self, row: int) -> Array:
        keyframe_index, packet_index = self._packet_indices[min(row, len(self) - 2)].tolist()
        stream = self._packets.find_stream(packet_index)
        if stream.codec == IMAGE_CODEC:
            content = np.frombuffer(self._packets.read_packet(packet_index), np.uint8)
            image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        else:
            decoder = _get_decoder(self._packets.cache_key, self._episode_index, stream)
            image = decoder.decode_frame(self._packets, keyframe_index, packet_index)
        if image is None or image.shape != self.shape[1:]:
            raise VisitorError(
                f"Frame {row:,} of the camera {self._packets.layout.name} cannot be decoded. "
                "It was corrupt in the dataset that was imported."
            )
        return image


class TransposedFrames(FrameSequence):
    """`images`, with the axes of each in the order `axes`."""

    def __init__(self, images: ChunkedArray | FrameSequence, axes: tuple[int, int, int]) -> None:
        self._images, self._axes = images, axes
        self.shape = (len(images), *(images.shape[1 + axis] for axis in axes))

    def _read_row(self, row: int) -> Array:
        return np.ascontiguousarray(self._images[row].transpose(self._axes))


class CameraGrid(FrameSequence):
    """Several cameras in one frame, row by row. Each is scaled to fit a cell, and keeps its aspect ratio."""

    def __init__(self, cameras: Sequence[FrameSequence]) -> None:
        self._cameras = cameras
        height, width = (max(camera.shape[axis] for camera in cameras) for axis in (1, 2))

        def get_longer_side(column_count: int) -> int:
            return max(column_count * width, math.ceil(len(cameras) / column_count) * height)

        # The player's image is about square, so the shortest longer side shows the cameras largest.
        self._column_count = min(range(len(cameras), 0, -1), key=get_longer_side)
        scale = min(1, MAX_GRID_SIDE / get_longer_side(self._column_count))
        self._cell_height, self._cell_width = max(int(height * scale), 1), max(int(width * scale), 1)
        row_count = math.ceil(len(cameras) / self._column_count)
        self.shape = (
            len(cameras[0]),
            row_count * self._cell_height,
            self._column_count * self._cell_width,
            3,
        )

    def _read_row(self, row: int) -> Array:
        grid = np.zeros(self.shape[1:], self.dtype)
        for index, camera in enumerate(self._cameras):
            image = camera[row]
            scale = min(self._cell_height / image.shape[0], self._cell_width / image.shape[1])
            height, width = (max(round(side * scale), 1) for side in image.shape[:2])
            if scale != 1:
                image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
            top = index // self._column_count * self._cell_height + (self._cell_height - height) // 2
            left = index % self._column_count * self._cell_width + (self._cell_width - width) // 2
            grid[top : top + height, left : left + width] = image
        return grid


class _VideoDecoder:
    """A thread-safe decoder that continues from its position where it can, and caches recent frames."""

    def __init__(self, stream: StreamLayout) -> None:
        self._av, self._end = import_av(), stream.end
        self._decoder = create_decoder(stream.codec, bytes.fromhex(stream.extradata))
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        self._lock = threading.Lock()
        self._recent_frames: dict[int, Any] = {}
        self._start_index = 0
        """The keyframe of the last seek."""
        self._next_index: int | None = None
        """The next packet to send, or None if the decoder must seek first."""
        self._pending_indices: set[int] = set()
        """The packets that were sent, and whose frames the decoder holds back to reorder them."""

    def decode_frame(self, packets: PacketReader, keyframe_index: int, packet_index: int) -> Array | None:
        """Return the RGB frame of `packet_index`, or None if the packets are not valid."""
        with self._lock:
            try:
                frame = self._recent_frames.get(packet_index) or self._decode_until(
                    packets, keyframe_index, packet_index
                )
                if frame is None:
                    return None
                height, width = packets.layout.height, packets.layout.width
                image: Array = self._reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
            except self._av.FFmpegError:
                self._next_index = None
                return None
        return np.ascontiguousarray(image)

    def _decode_until(self, packets: PacketReader, keyframe_index: int, packet_index: int) -> Any:
        index = self._next_index
        if (
            index is None
            or not self._start_index <= keyframe_index <= index
            or (packet_index < index and packet_index not in self._pending_indices)
        ):
            self._decoder.flush_buffers()
            self._pending_indices.clear()
            index = self._start_index = keyframe_index
        result, self._next_index = None, None
        # H.264 and HEVC hold back at most 16 frames. An empty packet drains them at the end of the stream.
        while result is None and index <= min(packet_index + 32, self._end):
            packet = None
            if index < self._end:
                packet = self._av.Packet(packets.read_packet(index))
                # The decoder copies this to the frame, which identifies it after reordering.
                packet.pts = index
                self._pending_indices.add(index)
            for frame in self._decoder.decode(packet):
                self._pending_indices.discard(frame.pts)
                self._cache_frame(frame)
                result = frame if frame.pts == packet_index else result
            index += 1
        self._next_index = index if index <= self._end else None
        return result

    def _cache_frame(self, frame: Any) -> None:
        self._recent_frames[frame.pts] = frame
        if len(self._recent_frames) > min(
            MAX_RECENT_FRAMES, MAX_RECENT_PIXELS // (frame.width * frame.height)
        ):
            del self._recent_frames[next(iter(self._recent_frames))]


@lru_cache(DECODER_CACHE_SIZE)
def _get_decoder(_camera_key: object, _episode_index: int, stream: StreamLayout) -> _VideoDecoder:
    return _VideoDecoder(stream)
