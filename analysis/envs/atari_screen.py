"""Incremental max-pooling, greyscale conversion and resizing of the last two Atari screens."""

import math

import cv2
import numba
import numpy as np
from ale_py import ALEInterface

from rlvisitor.analysis.core.arrays import Array

UNKNOWN_COLOUR = -1


class ScreenBuffer:
    """The emulator's last two screens. Only the rows that changed are processed again.

    Args:
        size: Height and width of the observation, in pixels.
    """

    def __init__(self, ale: ALEInterface, size: int) -> None:
        height, width = ale.getScreenDims()
        self._ale = ale
        self._new_codes = np.zeros((height, width), np.uint8)
        self._codes = np.zeros((2, height, width), np.uint8)
        self._colours = np.zeros((2, height, width, 3), np.uint8)
        # ALE does not expose its palette, so each entry is filled in when its code first appears.
        self._palette = np.full((256, 3), UNKNOWN_COLOUR, np.int16)
        self._changed_rows = np.ones(height, np.bool_)
        self.pooled = np.zeros((height, width, 3), np.uint8)
        self._observation = np.zeros((size, size), np.uint8)
        # The screen divides into horizontal bands whose rows `INTER_AREA` never mixes with another band's.
        self._band_count = math.gcd(height, size)

    def capture(self, slot: int) -> None:
        """Copy the emulator's current screen into `slot`, which is 0 or 1."""
        self._ale.getScreen(self._new_codes)
        if not _update_colours(
            self._new_codes, self._codes[slot], self._palette, self._colours[slot], self._changed_rows
        ):
            self._ale.getScreenRGB(self._colours[slot])
            self._codes[slot] = self._new_codes
            self._palette[self._new_codes] = self._colours[slot]
            self._changed_rows[:] = True

    def get_observation(self) -> Array:
        """Return the pixelwise maximum of the two screens in greyscale, of shape (size, size, 1)."""
        bands, pooled_pixels = _pool_changed_bands(
            self._colours, self._changed_rows, self._band_count, self.pooled
        )
        if len(bands):
            size = len(self._observation)
            grey = cv2.cvtColor(pooled_pixels, cv2.COLOR_RGB2GRAY)
            height = len(bands) * size // self._band_count
            resized_image = cv2.resize(grey, (size, height), interpolation=cv2.INTER_AREA)
            self._observation.reshape(self._band_count, -1)[bands] = resized_image.reshape(len(bands), -1)
        return self._observation[:, :, None].copy()


@numba.njit(cache=True)
def _update_colours(
    new_codes: Array, codes: Array, palette: Array, colours: Array, changed_rows: Array
) -> bool:
    """Update `codes` and its RGB image `colours` to `new_codes`. Return False if `palette` lacks a code."""
    for y in range(new_codes.shape[0]):
        difference = 0
        for x in range(new_codes.shape[1]):
            difference |= new_codes[y, x] ^ codes[y, x]
        if not difference:
            continue
        changed_rows[y] = True
        for x in range(new_codes.shape[1]):
            code = new_codes[y, x]
            if code != codes[y, x]:
                if palette[code, 0] == UNKNOWN_COLOUR:
                    return False
                codes[y, x] = code
                for channel in range(3):
                    colours[y, x, channel] = palette[code, channel]
    return True


@numba.njit(cache=True)
def _pool_changed_bands(
    colours: Array, changed_rows: Array, band_count: int, pooled_pixels: Array
) -> tuple[Array, Array]:
    """Update `pooled_pixels`, and return the indices of the changed bands and their rows as one image."""
    band_height = len(changed_rows) // band_count
    bands, changed_count = np.empty(band_count, np.int64), 0
    for y in range(len(changed_rows)):
        if changed_rows[y] and (changed_count == 0 or bands[changed_count - 1] != y // band_height):
            bands[changed_count] = y // band_height
            changed_count += 1
        changed_rows[y] = False
    bands = bands[:changed_count]
    first_screen = colours[0].reshape(band_count, -1)
    second_screen = colours[1].reshape(band_count, -1)
    pooled_bands = pooled_pixels.reshape(band_count, -1)
    image = np.empty((len(bands), pooled_bands.shape[1]), np.uint8)
    for index, band in enumerate(bands):
        for i in range(pooled_bands.shape[1]):
            image[index, i] = pooled_bands[band, i] = max(first_screen[band, i], second_screen[band, i])
    return bands, image.reshape(len(bands) * band_height, pooled_pixels.shape[1], 3)
