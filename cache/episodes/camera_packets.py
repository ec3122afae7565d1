"""Storage of a camera's compressed packets in a bundle, in chunks that are read one at a time."""

import zipfile
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from rlvisitor.analysis.core.cameras import CameraSource
from rlvisitor.cache.episodes.format import CameraLayout, StreamLayout, get_packet_member_name

CHUNK_BYTES = 512 << 10
SIZE_DTYPE = np.dtype("<u4")


def write_camera(archive: zipfile.ZipFile, name: str, source: CameraSource) -> CameraLayout:
    """Copy the packets of `source` into `archive`. A chunk holds its packets' sizes, then the packets."""
    streams: list[StreamLayout] = []
    chunk_ends: list[int] = []
    packets: list[bytes] = []
    packet_count = byte_count = 0

    def write_chunk() -> None:
        sizes = np.array([*map(len, packets)], SIZE_DTYPE)
        archive.writestr(get_packet_member_name(name, len(chunk_ends)), b"".join([sizes.tobytes(), *packets]))
        chunk_ends.append(packet_count)
        packets.clear()

    for stream in source.streams:
        for packet in stream.read_packets():
            packets.append(packet)
            packet_count, byte_count = packet_count + 1, byte_count + len(packet)
            if byte_count >= CHUNK_BYTES:
                write_chunk()
                byte_count = 0
        layout = StreamLayout(codec=stream.codec, extradata=stream.extradata.hex(), end=packet_count)
        # Each stream starts with a keyframe, so streams with equal parameters decode as one.
        if streams and (streams[-1].codec, streams[-1].extradata) == (layout.codec, layout.extradata):
            streams.pop()
        streams.append(layout)
    if packets:
        write_chunk()
    return CameraLayout(
        name=name,
        height=source.height,
        width=source.width,
        streams=tuple(streams),
        chunk_ends=tuple(chunk_ends),
    )


class PacketReader:
    """A reader of one stored camera's packets, which caches the last chunk.

    Args:
        layout: The camera's entry in the bundle's header.
        read_member: Returns the content of a member of the bundle.
    """

    def __init__(self, layout: CameraLayout, read_member: Callable[[str], bytes]) -> None:
        self.layout = layout
        self.cache_key = object()
        """Identifies this reader in a cache, without keeping its file open."""
        self._read_member = read_member
        self._last_chunk: tuple[int, list[memoryview]] | None = None

    def find_stream(self, packet_index: int) -> StreamLayout:
        streams = self.layout.streams
        return streams[bisect_right(streams, packet_index, key=lambda stream: stream.end)]

    def read_packet(self, packet_index: int) -> bytes:
        chunk_ends = self.layout.chunk_ends
        chunk_index = bisect_right(chunk_ends, packet_index)
        start = chunk_ends[chunk_index - 1] if chunk_index else 0
        if (chunk := self._last_chunk) is None or chunk[0] != chunk_index:
            content = memoryview(self._read_member(get_packet_member_name(self.layout.name, chunk_index)))
            sizes = np.frombuffer(content, SIZE_DTYPE, chunk_ends[chunk_index] - start)
            offsets = accumulate(sizes.tolist(), initial=sizes.nbytes)
            chunk = self._last_chunk = chunk_index, [content[first:end] for first, end in pairwise(offsets)]
        return bytes(chunk[1][packet_index - start])
