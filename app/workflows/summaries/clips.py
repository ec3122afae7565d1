"""Video export of a step range, of highlights, and of a branch beside its recorded episode."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.video_writer import save_video
from rlvisitor.app.workflows.summaries.highlights import Clip
from rlvisitor.cache.episodes.frame_cache import ReplayedFrames
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store
from rlvisitor.components.common.images import add_progress_bar, concatenate_images, render_observation

HIGHLIGHT_FPS = 10
# The number of frames for which a clip's important step is shown.
PAUSE_FRAMES = 8
# The number of recorded steps that are shown before a branch point.
LEAD_IN_STEPS = 10
MAX_PREVIEW_FRAMES = 120
MAX_PREVIEW_WIDTH = 400
# Odd, since an even stride would show a loop between two states as one still frame.
PREVIEW_STRIDES = (1, 3, 5, 7, 9)
# A preview plays faster than `HIGHLIGHT_FPS` if it would last longer than this.
PREVIEW_SECONDS = 6


class DivergenceClip(NamedTuple):
    """A recorded episode from step `start`, and up to `max_steps` of a branch that leaves it at step `t`."""

    episode: Episode
    start: int
    t: int
    max_steps: int
    branch: Episode | None


def get_step_image(episode: Episode, t: int, use_observation: bool = False) -> Array | None:
    """Return the frame of step `t`, or the rendered observation if `use_observation` or there are no frames.

    The result is None if that observation has no image.
    """
    if episode.frames is not None and not use_observation:
        return episode.frames[t]
    image_parts = tuple(part for part in episode.parts if part.kind == "image")
    observation = {part.key: episode.read_observation_part(part, np.array([t]))[0] for part in image_parts}
    return render_observation(observation, image_parts)


def save_clip(
    episode: Episode, output_path: Path, start: int = 0, end: int | None = None, fps: float = 30
) -> int:
    """Save the steps from `start` to `end` (exclusive) as a .gif or .mp4 file. Return the frame count."""
    end = len(episode) if end is None else end
    return save_video(_iterate_images(episode, start, end), end - start, output_path, fps)


def save_highlights(store: Store, clips: Sequence[Clip], output_path: Path) -> int:
    """Save `clips` as one video, and return the frame count.

    Each clip has a progress bar, and pauses with a border at its important step.
    """
    if not clips:
        raise VisitorError("There are no clips to save.")

    def generate_frames() -> Iterator[Array]:
        for clip in clips:
            highlight_index, length = clip.t - clip.start, clip.end - clip.start
            images = _iterate_images(store.open_episode(clip.episode), clip.start, clip.end)
            for index, image in enumerate(images):
                frame = add_progress_bar(image, index, highlight_index, length)
                yield from repeat(frame, PAUSE_FRAMES if index == highlight_index else 1)

    frame_count = sum(clip.end - clip.start + PAUSE_FRAMES - 1 for clip in clips)
    return save_video(generate_frames(), frame_count, output_path, HIGHLIGHT_FPS)


def select_preview_steps(start: int, end: int) -> range:
    """Return at most `MAX_PREVIEW_FRAMES` evenly spaced steps of a range, which end with its last step."""
    strides = (stride for stride in PREVIEW_STRIDES if stride * MAX_PREVIEW_FRAMES >= end - start)
    stride = next(strides, PREVIEW_STRIDES[-1])
    return range(end - 1, start - 1, -stride)[:MAX_PREVIEW_FRAMES][::-1]


def save_preview_clip(store: Store, episode_id: str, start: int, end: int, output_path: Path) -> int:
    """Save a short clip of a range of any length, which pauses at its end. Return the frame count."""
    episode = store.open_episode(episode_id)
    _validate_range(episode, start, end)
    steps = select_preview_steps(start, end)
    if steps.step == 1:
        _prefetch_frames(episode, start, end + 1)

    def generate_frames() -> Iterator[Array]:
        # The frame of step `end` shows the result of the last action.
        for index, t in enumerate([*steps, end]):
            image = _require_step_image(episode, t)
            if (scale := MAX_PREVIEW_WIDTH / image.shape[1]) < 1:
                image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            frame = add_progress_bar(image, index, len(steps), len(steps) + 1)
            yield from repeat(frame, PAUSE_FRAMES if t == end else 1)

    fps = max(HIGHLIGHT_FPS, len(steps) / PREVIEW_SECONDS)
    return save_video(generate_frames(), len(steps) + PAUSE_FRAMES, output_path, fps)


def save_divergence_clips(clips: Sequence[DivergenceClip], output_path: Path) -> int:
    """Save `clips` as one video, and return the frame count.

    The recording is on the left and the branch on the right. Each clip pauses at its branch point and end.
    """
    if not clips:
        raise VisitorError("There are no clips to save.")
    lengths = [
        t - start + min(max_steps, max(len(episode) - t, len(branch or ()))) + 1
        for episode, start, t, max_steps, branch in clips
    ]

    def generate_frames() -> Iterator[Array]:
        for (episode, start, t, _, branch), length in zip(clips, lengths, strict=True):
            _prefetch_frames(episode, start, start + length)
            for index in range(length):
                recorded_image = _require_step_image(episode, min(start + index, len(episode)))
                images = [recorded_image]
                if branch:
                    branch_step = min(start + index - t, len(branch))
                    images.append(
                        cv2.resize(_require_step_image(branch, branch_step), recorded_image.shape[1::-1])
                        if branch_step > 0
                        else recorded_image
                    )
                panels = [add_progress_bar(image, index, t - start, length) for image in images]
                is_paused = index in (t - start, length - 1)
                yield from repeat(concatenate_images(panels), PAUSE_FRAMES if is_paused else 1)

    frame_count = sum(lengths) + 2 * (PAUSE_FRAMES - 1) * len(lengths)
    return save_video(generate_frames(), frame_count, output_path, HIGHLIGHT_FPS)


def _require_step_image(episode: Episode, t: int) -> Array:
    if (image := get_step_image(episode, t)) is None:
        raise VisitorError(
            f"This episode has no frames or image observations. {episode.info.no_frames_reason}"
        )
    return image


def _validate_range(episode: Episode, start: int, end: int) -> None:
    if not 0 <= start < end <= len(episode):
        raise VisitorError(
            f"A clip needs 0 <= start < end <= {len(episode)}, the episode's length, got start={start}, "
            f"end={end}."
        )


def _iterate_images(episode: Episode, start: int, end: int) -> Iterator[Array]:
    _validate_range(episode, start, end)
    _prefetch_frames(episode, start, end)
    for t in range(start, end):
        yield _require_step_image(episode, t)


def _prefetch_frames(episode: Episode, start: int, end: int) -> None:
    if isinstance(episode.frames, ReplayedFrames):
        episode.frames.prefetch(start, end)
