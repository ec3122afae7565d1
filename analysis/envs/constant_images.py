"""Detection of broken rendering: frames or image observations that are constant over an episode."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ObservationPart


class _ChangeDetector:
    """A comparison of each array with the first, which stops once one differs."""

    def __init__(self) -> None:
        self.first: Array | None = None
        self.has_changed = False

    def update(self, values: Array) -> None:
        if self.first is None:
            self.first = values.copy()
        elif not self.has_changed:
            self.has_changed = not np.array_equal(values, self.first)

    def is_blank(self, channel_axis: int) -> bool:
        """Return whether every image so far has had the same single colour."""
        if self.first is None or self.has_changed:
            return False
        channels = np.moveaxis(self.first, channel_axis, 0).reshape(self.first.shape[channel_axis], -1)
        return bool((channels == channels[:, :1]).all())


class ConstantImageMonitor:
    """A monitor of whether an episode's frames or image observations ever change.

    A stationary agent also produces a constant image. So a constant image counts only if it is blank, or
    if the other stream of the same episode (observations for frames, frames for observations) changes.
    """

    def __init__(self, parts: Sequence[ObservationPart]) -> None:
        self._frames = _ChangeDetector()
        self._parts = [(part, _ChangeDetector()) for part in parts]
        self._unchanged_parts = self._parts

    def update(self, observation: Observation, frame: Array | None) -> None:
        if frame is not None:
            self._frames.update(frame)
        if self._unchanged_parts:
            for part, detector in self._unchanged_parts:
                detector.update(part.get_last_frame(observation[part.key]))
            self._unchanged_parts = [pair for pair in self._unchanged_parts if not pair[1].has_changed]

    @property
    def has_constant_frames(self) -> bool:
        if self._frames.first is None or self._frames.has_changed:
            return False
        return not self._unchanged_parts or self._frames.is_blank(channel_axis=-1)

    @property
    def has_constant_images(self) -> bool:
        images = [detector for part, detector in self._parts if part.kind == "image"]
        if not images or any(detector.has_changed for detector in images):
            return False
        return self._frames.has_changed or all(detector.is_blank(channel_axis=0) for detector in images)
