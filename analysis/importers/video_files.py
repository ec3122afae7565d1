"""Selection of the packets that given frames of an MP4 file need. Only one frame is decoded, as a check."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.cameras import (
    DECODERS_BY_CODEC,
    MAX_FRAME_PIXELS,
    PacketStream,
    create_decoder,
    import_av,
)
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_STEPS, check_limit


@dataclass(frozen=True)
class VideoIndex:
    """The packets of an MP4 file's first video stream, in decoding order."""

    file: Path
    codec: str
    extradata: bytes
    height: int
    width: int
    times: Array
    """The time at which each packet's frame is shown, in seconds."""
    is_keyframe: Mask
    checksum: int

    def find_nearest_packets(self, times: Array) -> Array:
        """Return the index of the packet whose frame is nearest to each of `times`."""
        order = np.argsort(self.times)
        sorted_times = self.times[order]
        return np.asarray(order[np.searchsorted((sorted_times[1:] + sorted_times[:-1]) / 2, times)])

    def select_packets(self, packet_indices: Array) -> tuple[PacketStream, Array, int]:
        """Return the packets that `packet_indices` need, `CameraSource.packet_indices`, and their count."""
        keyframes = np.flatnonzero(self.is_keyframe)
        # In an open group of pictures, a frame follows a keyframe but is shown before it, and needs the last.
        positions = np.minimum(
            np.searchsorted(keyframes, packet_indices, "right"),
            np.searchsorted(self.times[keyframes], self.times[packet_indices], "right"),
        )
        starts = keyframes[np.maximum(positions - 1, 0)]
        # Whole groups are kept, so that a decoder that reads ahead never meets a gap inside one.
        ends = np.append(keyframes, len(self.times))[np.searchsorted(keyframes, packet_indices, "right")]
        bin_count = len(self.times) + 1
        depths = np.cumsum(np.bincount(starts, minlength=bin_count) - np.bincount(ends, minlength=bin_count))
        is_needed = depths[:-1] > 0
        new_indices = np.cumsum(is_needed) - 1
        stream = PacketStream(self.codec, partial(_read_packets, self.file, is_needed), self.extradata)
        return stream, new_indices[np.column_stack([starts, packet_indices])], int(is_needed.sum())


def index_video(file: Path) -> VideoIndex:
    """List the packets of the MP4 `file`.

    Raises:
        VisitorError: If it is corrupt, its codec is not supported, or it exceeds a limit.
    """
    timestamps, keyframe_flags, checksum, first_packet = [], [], 0, b""
    with _open_video(file) as stream:
        context = stream.codec_context
        codec = context.codec.canonical_name if context else "unknown"
        if codec not in DECODERS_BY_CODEC:
            raise VisitorError(f"{file} has the codec {codec}. Expected: {', '.join(DECODERS_BY_CODEC)}.")
        height, width, extradata = context.height, context.width, context.extradata or b""
        check_limit(height * width, MAX_FRAME_PIXELS, f"pixels in a frame of {file}", "Scale it down.")
        check_limit(stream.frames, MAX_STEPS, f"frames in {file}")
        for packet in _iter_packets(stream):
            timestamps.append(packet.pts)
            keyframe_flags.append(packet.is_keyframe)
            checksum, first_packet = zlib.crc32(packet, checksum), first_packet or bytes(packet)
        decoder = create_decoder(codec, extradata)
        if not (
            any(keyframe_flags[:1])
            and decoder.decode(import_av().Packet(first_packet)) + decoder.decode(None)
        ):
            raise VisitorError(f"{file} has no frames, or does not start with a keyframe.")
        times = np.array(timestamps, np.float64) * float(stream.time_base)
    return VideoIndex(file, codec, extradata, height, width, times, np.array(keyframe_flags), checksum)


@contextmanager
def _open_video(file: Path) -> Iterator[Any]:
    """Yield the video stream. The format is fixed, since a playlist could name other files or URLs."""
    av = import_av()
    try:
        with file.open("rb") as content, av.open(content, "r", "mp4") as container:
            if not container.streams.video:
                raise VisitorError(f"{file} has no video stream.")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise VisitorError(f"{file} is truncated, corrupt or not an MP4 file ({error.strerror}).") from error


def _iter_packets(stream: Any) -> Iterator[Any]:
    for packet in stream.container.demux(stream):
        if packet.size and packet.pts is not None and not packet.is_corrupt:
            yield packet


def _read_packets(file: Path, is_needed: Mask) -> Iterator[bytes]:
    remaining_count = int(is_needed.sum())
    with _open_video(file) as stream:
        for is_selected, packet in zip(is_needed, _iter_packets(stream), strict=False):
            if is_selected:
                remaining_count -= 1
                yield bytes(packet)
    if remaining_count:
        raise VisitorError(f"{file} changed during the import.")
