"""The frames of a LeRobot dataset's rows: from MP4 files, or from images that its Parquet files embed."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.cameras import IMAGE_CODEC, MAX_FRAME_PIXELS, CameraSource, PacketStream
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.importers.base import check_limit, get_streamed_byte_limit
from rlvisitor.analysis.importers.lerobot_metadata import DatasetInfo, locate_videos
from rlvisitor.analysis.importers.parquet_files import open_parquet
from rlvisitor.analysis.importers.video_files import index_video

SKIP_HINT = "To import without it, name the other cameras with --cameras, or pass --cameras none."
IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP")
IMAGE_BATCH_ROWS = 32


class CameraResult(NamedTuple):
    source: CameraSource
    checksums: list[int]
    """Those of the video files, which the hash of the data files does not cover."""
    warnings: list[str]


def read_video_camera(
    directory: Path, info: DatasetInfo, camera: str, episode_indices: Array, timestamps: Array
) -> CameraResult:
    """Find the frame of each step, given by its episode's index and its time within that episode."""
    episodes, episode_codes = np.unique(episode_indices, return_inverse=True)
    locations = locate_videos(directory, info, camera, episodes.tolist())
    times = timestamps + np.array([location.start_seconds for location in locations])[episode_codes]
    code_by_file = {file: code for code, file in enumerate(dict.fromkeys(file for file, _ in locations))}
    file_codes = np.array([code_by_file[file] for file, _ in locations])[episode_codes]
    rows_by_file = np.split(np.argsort(file_codes, kind="stable"), np.cumsum(np.bincount(file_codes))[:-1])
    packet_indices = np.empty((len(times), 2), np.int64)
    streams, checksums, size, packet_count, inexact_count = [], [], None, 0, 0
    for file, rows in zip(code_by_file, rows_by_file, strict=True):
        if not file.is_file():
            raise VisitorError(f"the video {file.relative_to(directory)} is missing. {SKIP_HINT}")
        video = index_video(file)
        size = size or (video.height, video.width)
        _check_size(f"the video {file.relative_to(directory)}", (video.height, video.width), size)
        nearest_packets = video.find_nearest_packets(times[rows])
        frame_rate = info.fps or (len(video.times) - 1) / (np.ptp(video.times) or 1) or 1
        frame_errors = np.abs(video.times[nearest_packets] - times[rows]) * frame_rate
        # An encoder can drop a video's last frame. Any larger gap means that the video has other content.
        if not (is_covered := frame_errors < 1.5).all():
            row = rows[is_covered.argmin()]
            raise VisitorError(
                f"episode {episode_indices[row]} needs a frame at {times[row]:.3f} s, but the video "
                f"{file.relative_to(directory)} has none there. It ends at {video.times.max():.3f} s. "
                + SKIP_HINT
            )
        inexact_count += int(np.count_nonzero(frame_errors > 0.51))
        stream, indices, selected_count = video.select_packets(nearest_packets)
        packet_indices[rows] = packet_count + indices
        packet_count += selected_count
        streams.append(stream)
        checksums.append(video.checksum)
    assert size
    warning = (
        f"{camera} lacks the frame of {format_count(inexact_count, 'step')}, so an adjacent one is shown."
    )
    return CameraResult(
        CameraSource(*size, streams, packet_indices), checksums, [warning] * bool(inexact_count)
    )


def read_image_camera(files: Sequence[Path], camera: str, source_rows: Array) -> CameraResult:
    """Find the image of each step, given by its row in the concatenated Parquet `files`."""
    rows, positions = np.unique(source_rows, return_inverse=True)
    selected_rows = set(rows.tolist())
    byte_limit = get_streamed_byte_limit(sum(file.stat().st_size for file in files))

    def iter_images() -> Iterator[tuple[str, bytes | None]]:
        return (item for row, item in enumerate(_iter_images(files, camera)) if row in selected_rows)

    [size] = (_read_image_size(*item) for item in islice(iter_images(), 1))

    def read_packets() -> Iterator[bytes]:
        byte_count = 0
        for location, content in iter_images():
            _check_size(location, _read_image_size(location, content), size)
            assert content
            byte_count += len(content)
            check_limit(byte_count, byte_limit, "bytes", f"That is the camera {camera}. {SKIP_HINT}")
            yield content

    streams = [PacketStream(IMAGE_CODEC, read_packets)]
    return CameraResult(CameraSource(*size, streams, np.column_stack([positions, positions])), [], [])


def _iter_images(files: Sequence[Path], camera: str) -> Iterator[tuple[str, bytes | None]]:
    """Yield each row's location and image file. A cell is a struct of `bytes` and `path`."""
    for file in files:
        if camera not in open_parquet(file).schema_arrow.names:
            raise VisitorError(f"{file} has no column for the camera {camera}. {SKIP_HINT}")
        # With a buffer, a row group is read page by page.
        batches = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(
            IMAGE_BATCH_ROWS, columns=[camera]
        )
        try:
            cells = (cell for batch in batches for cell in batch[camera].to_pylist())
            for row, cell in enumerate(cells, start=1):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                yield f"{camera} in row {row:,} of {file}", content if isinstance(content, bytes) else None
        except (pa.ArrowException, OSError) as error:
            raise VisitorError(f"the column {camera} of {file} cannot be read ({error}).") from error


def _read_image_size(location: str, content: bytes | None) -> tuple[int, int]:
    """Return the height and the width in an image file's header."""
    from PIL import Image

    try:
        width, height = Image.open(io.BytesIO(content or b""), formats=IMAGE_FORMATS).size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise VisitorError(
            f"{location} is not an embedded image in one of the formats {', '.join(IMAGE_FORMATS)}. "
            + SKIP_HINT
        ) from error
    check_limit(height * width, MAX_FRAME_PIXELS, f"pixels in {location}", SKIP_HINT)
    return height, width


def _check_size(location: str, size: tuple[int, int], expected_size: tuple[int, int]) -> None:
    if size != expected_size:
        raise VisitorError(
            f"{location} is {size[1]}x{size[0]}, but the camera's first frame is "
            f"{expected_size[1]}x{expected_size[0]}. {SKIP_HINT}"
        )
