"""GIF and MP4 output."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import cv2

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.cache.io.atomic import write_external_file

# A GIF is assembled in memory, at one byte per pixel.
MAX_GIF_PIXELS = 500_000_000
MAX_GIF_FPS = 50


def save_video(frames: Iterator[Array], frame_count: int, output_path: Path, fps: float) -> int:
    """Write the RGB `frames` as GIF or MP4, by the suffix of `output_path`, and return `frame_count`."""
    write = _write_gif if validate_suffix(output_path, ".gif", ".mp4") == ".gif" else _write_mp4
    if not 0 < fps <= 1000:
        raise VisitorError(f"`rate` must be above 0 and at most 1,000 frames per second, got {fps:g}.")
    first_frame = next(frames)
    pixel_count = first_frame[..., 0].size
    if write is _write_gif and pixel_count * frame_count > MAX_GIF_PIXELS:
        raise VisitorError(
            f"A GIF of this episode holds at most {MAX_GIF_PIXELS // pixel_count:,} frames, "
            f"got {frame_count:,}. Use MP4."
        )
    # Sizes may differ: one of an agent's episodes may have frames, and another only observations.
    other_frames = (
        frame if frame.shape == first_frame.shape else cv2.resize(frame, first_frame.shape[1::-1])
        for frame in frames
    )
    with write_external_file(output_path) as temp_path:
        write(temp_path, chain([first_frame], other_frames), first_frame.shape, fps)
    return frame_count


def _write_gif(path: Path, frames: Iterator[Array], shape: tuple[int, ...], fps: float) -> None:
    from PIL import Image

    images = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    # Browsers play a GIF above `MAX_GIF_FPS` much more slowly.
    duration_ms = round(100 / min(fps, MAX_GIF_FPS)) * 10
    next(images).save(path, "GIF", save_all=True, append_images=images, duration=duration_ms, loop=0)


def _write_mp4(path: Path, frames: Iterator[Array], shape: tuple[int, ...], fps: float) -> None:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise VisitorError("MP4 needs ffmpeg. Run: pip install imageio-ffmpeg") from error
    # Upscale 2x without interpolation: H.264 needs even dimensions and halves the chroma resolution.
    output_params = ["-vf", "scale=2*iw:2*ih:flags=neighbor", "-f", "mp4"]
    writer = imageio_ffmpeg.write_frames(
        str(path), (shape[1], shape[0]), fps=fps, quality=7, macro_block_size=1, output_params=output_params
    )
    next(writer)
    try:
        for frame in frames:
            writer.send(frame)
    finally:
        writer.close()
