"""An imported camera's frames as compressed packets, which are stored as they are and decoded on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError

IMAGE_CODEC = "image"
"""The codec of a stream in which each packet is a whole image file, such as a PNG or a JPEG."""
# FFmpeg's decoder that is named "av1" works only with a GPU.
DECODERS_BY_CODEC = {"av1": "libdav1d", "h264": "h264", "hevc": "hevc", "vp9": "vp9", "mpeg4": "mpeg4"}
MAX_FRAME_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class PacketStream:
    """Packets in decoding order, of which the first is a keyframe."""

    codec: str
    read_packets: Callable[[], Iterator[bytes]]
    extradata: bytes = b""
    """The codec's parameters, which an MP4 file holds outside the packets."""


@dataclass(frozen=True)
class CameraSource:
    """The frames of one camera, for each step of an `EpisodeBatch`."""

    height: int
    width: int
    streams: Sequence[PacketStream] = ()
    packet_indices: Array | None = None
    """For each step, the keyframe from which to decode, and the packet with its frame. They count through all
    `streams`. None if the frames are the observation part that has the camera's name."""


def import_av() -> ModuleType:
    try:
        return import_module("av")
    except ImportError as error:
        raise VisitorError('Videos need PyAV. Run: pip install "rlvisitor[lerobot]"') from error


def create_decoder(codec: str, extradata: bytes) -> Any:
    """Return PyAV's decoder for `codec`. It has one thread, since more would delay a frame after a seek."""
    if codec not in DECODERS_BY_CODEC:
        raise VisitorError(f"The video codec must be one of {', '.join(DECODERS_BY_CODEC)}, got {codec!r}.")
    decoder = import_av().CodecContext.create(DECODERS_BY_CODEC[codec], "r")
    decoder.thread_count, decoder.extradata = 1, extradata or None
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return decoder
