"""Rendering of an environment's frames."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs.opengl import can_render_mujoco
from rlvisitor.analysis.envs.space_specs import Env

# Stored in episodes and compared with them, so the text must not change.
FRAMES_DISABLED_REASON = "It was recorded without frames."
CAMERA_ARGUMENTS = {"camera_id", "camera_name", "default_camera_config"}


@contextmanager
def _skip_display_search(env: Env) -> Iterator[None]:
    """Select SDL's offscreen driver if there is no display. SDL would print errors before falling back to it.

    This applies only to Gymnasium's built-in environments, and only inside the block, because other
    environments may read `SDL_VIDEODRIVER`.
    """
    is_configured = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))
    is_builtin = type(env.unwrapped).__module__.startswith("gymnasium.envs.")
    if sys.platform != "linux" or is_configured or not is_builtin:
        yield
        return
    os.environ["SDL_VIDEODRIVER"] = "offscreen"
    try:
        yield
    finally:
        os.environ.pop("SDL_VIDEODRIVER", None)


class FrameRenderer:
    """A caller of `env.render()` that stops at the first failure, so that recording can continue.

    Attributes:
        no_frames_reason: Why there are no frames, as stored in the episode. Empty while rendering works.
    """

    def __init__(self, env: Env, enabled: bool) -> None:
        self._env = env
        self._shape: tuple[int, ...] | None = None
        self.no_frames_reason = ""
        if not enabled:
            self.no_frames_reason = FRAMES_DISABLED_REASON
        elif env.render_mode != "rgb_array":
            self.no_frames_reason = (
                'The environment was not made with render_mode="rgb_array", or has no such mode.'
            )
        elif env.has_wrapper_attr("mujoco_renderer") and not can_render_mujoco():
            self.no_frames_reason = "MuJoCo found no display, EGL or OSMesa for rendering."

    @cached_property
    def _render_function(self) -> Callable[[], Any]:
        return _get_render_function(self._env)

    def render_frame(self) -> Array | None:
        """Return the current RGB frame, or None if rendering is disabled or has failed."""
        if self.no_frames_reason:
            return None
        try:
            with nullcontext() if self._shape else _skip_display_search(self._env):
                frame = np.asarray(self._render_function(), np.uint8)
        except Exception as error:
            self.no_frames_reason = f"The environment could not be rendered: {error}"
            return None
        self._shape = self._shape or frame.shape
        if frame.shape != self._shape or frame.shape[2:] != (3,):
            self.no_frames_reason = (
                f"The environment must render RGB frames of a constant size, got shape {frame.shape}."
            )
            return None
        return frame


def _get_render_function(env: Env) -> Callable[[], Any]:
    """Return `env.render`, with MuJoCo's tracking camera: a robot walks out of the fixed default view."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer is None or (env.spec and env.spec.kwargs.keys() & CAMERA_ARGUMENTS):
        return env.render
    camera_names = [renderer.model.camera(index).name for index in range(renderer.model.ncam)]

    def render_with_tracking_camera() -> Any:
        previous_camera_id, renderer.camera_id = renderer.camera_id, camera_names.index("track")
        try:
            return env.render()
        finally:
            renderer.camera_id = previous_camera_id

    return render_with_tracking_camera if "track" in camera_names else env.render
