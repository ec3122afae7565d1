"""Deferred frames, which are rendered from a replay on first access and cached as PNG files."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.conditions import replace_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.io.lazy_array import LazyArray

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.replay import FrameReplayer

# A cached PNG without this trailer is truncated or still being written.
PNG_END = b"IEND\xaeB`\x82"
MAX_PREFETCH_FRAMES = 200
# The Compare page plays up to four episodes in sync.
REPLAY_CACHE_SIZE = 4


class ReplayableEpisode(Protocol):
    """The data of an episode that a replay needs."""

    info: EpisodeInfo

    @property
    def actions(self) -> Array: ...

    def read_states(self, steps: Array) -> Observation: ...


class EpisodeSource(Protocol):
    """The part of `Store` that a replay reads from."""

    def __hash__(self) -> int: ...

    def open_episode(self, episode_id: str, /) -> ReplayableEpisode: ...

    def read_agent_spec(self, agent_id: str, /) -> AgentSpec: ...


class ReplayedFrames(LazyArray):
    """The T+1 deferred frames of an episode, indexed like a stored array.

    Args:
        directory: The directory of cached PNG files.
        frame_count: The number of frames.
        render: Called with `start` and `end`. Returns a PNG for each step in that range, and for any other
            step that it rendered to get there.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self, directory: Path, frame_count: int, render: Callable[[int, int], dict[int, bytes]]
    ) -> None:
        self._directory = directory
        self._frame_count = frame_count
        self._render = render

    def __len__(self) -> int:
        return self._frame_count

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self[0].shape)

    def _read_row(self, row: int) -> Array:
        image = cv2.imdecode(np.frombuffer(self.read_png(row), np.uint8), cv2.IMREAD_COLOR)
        assert image is not None
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def take(self, rows: Array) -> Array:
        if not len(rows):
            return np.empty((0, *self.shape[1:]), self.dtype)
        # Read in ascending order, because seeking backwards restarts the replay.
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        return np.array([self[row] for row in unique_rows])[inverse]

    def read_png(self, t: int) -> bytes:
        """Return the frame of step `t` as a PNG, rendering it if it is not cached."""
        with suppress(FileNotFoundError):
            if (cached_png := (self._directory / f"{t}.png").read_bytes()).endswith(PNG_END):
                return cached_png
        return self._render_and_cache(t, t + 1)[t]

    def prefetch(self, start: int, end: int) -> None:
        """Render and cache the frames from `start` to `end` in one call, up to `MAX_PREFETCH_FRAMES`.

        Clips that play side by side and request one frame at a time would keep restarting the replays.
        """
        steps = range(start, min(end, len(self), start + MAX_PREFETCH_FRAMES))
        if missing_steps := [t for t in steps if not (self._directory / f"{t}.png").exists()]:
            self._render_and_cache(missing_steps[0], missing_steps[-1] + 1)

    def _render_and_cache(self, start: int, end: int) -> dict[int, bytes]:
        pngs = self._render(start, end)
        # Frames can be rendered again, so a read-only workspace skips the cache.
        with suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            for step, content in pngs.items():
                (self._directory / f"{step}.png").write_bytes(content)
        return pngs


def render_png_frames(
    source: EpisodeSource, episode_id: str, length: int, start: int, end: int
) -> dict[int, bytes]:
    """Replay an episode of `length` steps, and return the frames from `start` to `end` as PNGs by step."""
    frames = _get_replayer(source, episode_id, length).render_frames(start, end)
    return {
        step: cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1].tobytes()
        for step, frame in frames.items()
    }


@lru_cache(REPLAY_CACHE_SIZE)
def _get_replayer(source: EpisodeSource, episode_id: str, length: int) -> FrameReplayer:
    """Return a cached replayer, which keeps its position so that playback costs one step per frame."""
    from rlvisitor.analysis.envs.replay import FrameReplayer

    episode = source.open_episode(episode_id)
    states = episode.read_states(np.arange(length + 1))
    config = replace_env_args(source.read_agent_spec(episode.info.agent).env, episode.info.env_args)
    return FrameReplayer(config, episode.info.seed or 0, episode.actions, states, episode.info.perturbation)
