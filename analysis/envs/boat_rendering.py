"""Frames of the boat environment: a lake, the goal, and the boat with its trail."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array

type Point = tuple[float, float]
type Colour = tuple[int, int, int]

LAKE_WIDTH, LAKE_HEIGHT = 4.0, 3.0
PIXELS_PER_UNIT = 120
# The number of fractional bits in the coordinates that OpenCV receives.
SUBPIXEL_BITS = 4

SHORE_COLOUR = (233, 219, 178)
SHALLOW_WATER_COLOUR = (64, 150, 190)
WATER_COLOUR = (18, 78, 130)
RIPPLE_COLOUR = (38, 104, 158)
GOAL_AREA_COLOUR = (22, 153, 90)
GOAL_OUTLINE_COLOUR = (134, 239, 172)
WHITE = (255, 255, 255)
HULL_COLOUR = (255, 122, 41)
OLDEST_TRAIL_COLOUR = (92, 160, 208)
NEWEST_TRAIL_COLOUR = (226, 244, 255)
TRAIL_STEPS = 120

# Polygons in lake units. The boat points along the x axis.
HULL = ((0.2, 0), (0.13, 0.06), (0.03, 0.09), (-0.14, 0.08), (-0.14, -0.08), (0.03, -0.09), (0.13, -0.06))
CABIN = ((0.07, 0.035), (-0.07, 0.045), (-0.07, -0.045), (0.07, -0.035))
FLAGPOLE = ((-0.045, -0.09), (-0.045, 0.095), (-0.035, 0.095), (-0.035, -0.09))
FLAG = ((-0.035, 0.095), (0.085, 0.045), (-0.035, -0.005))


def render_lake(positions: Sequence[Point], heading: float, goal: Point, goal_radius: float) -> Array:
    """Render an RGB frame. `positions` is the boat's path so far, and `heading` is in radians."""
    image = _render_background().copy()
    radius = round(goal_radius * PIXELS_PER_UNIT * 2**SUBPIXEL_BITS)
    [centre] = _convert_to_pixels([goal]).tolist()
    cv2.circle(image, centre, radius, GOAL_AREA_COLOUR, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)
    cv2.circle(image, centre, radius, GOAL_OUTLINE_COLOUR, 2, cv2.LINE_AA, SUBPIXEL_BITS)
    for polygon in (FLAGPOLE, FLAG):
        _draw_polygon(image, polygon, goal, 0, WHITE)
    _draw_trail(image, positions)
    _draw_polygon(image, HULL, positions[-1], heading, HULL_COLOUR)
    _draw_polygon(image, CABIN, positions[-1], heading, WHITE)
    return image


@cache
def _render_background() -> Array:
    """Render the shore, the water and its ripples. Callers must copy the result before they draw on it."""
    height, width = round(LAKE_HEIGHT * PIXELS_PER_UNIT), round(LAKE_WIDTH * PIXELS_PER_UNIT)
    y, x = np.mgrid[:height, :width]
    # The signed distance in pixels to a rounded rectangle with a wavy outline, positive in the water.
    corner_radius = 36
    offsets = np.abs([x - width / 2, y - height / 2]) - np.reshape([width / 2, height / 2], (2, 1, 1))
    depth = corner_radius - np.hypot(*np.maximum(offsets + corner_radius, 0))
    depth += 2 * np.sin(x / 23 + y / 31) + 1.5 * np.sin(x / 47 - y / 17) - 7
    colours = (SHORE_COLOUR, SHALLOW_WATER_COLOUR, WATER_COLOUR)
    channels = [np.interp(depth, (0, 1.5, 24), values) for values in zip(*colours, strict=True)]
    image = np.dstack(channels).astype(np.uint8)
    for row, ripple_y in enumerate(range(48, height - 40, 44)):
        for ripple_x in range(52 + row % 2 * 44, width - 50, 88):
            for offset in (0, 12):
                cv2.ellipse(
                    image, (ripple_x + offset, ripple_y), (6, 3), 0, 0, 180, RIPPLE_COLOUR, 1, cv2.LINE_AA
                )
    return image


def _draw_trail(image: Array, positions: Sequence[Point]) -> None:
    """Draw the path through `positions`, fading over `TRAIL_STEPS` steps."""
    pixels = _convert_to_pixels(positions).tolist()
    for index in range(1, len(pixels)):
        recency = max(0, 1 - (len(pixels) - index) / TRAIL_STEPS) ** 2
        colour = [
            oldest + recency * (newest - oldest)
            for oldest, newest in zip(OLDEST_TRAIL_COLOUR, NEWEST_TRAIL_COLOUR, strict=True)
        ]
        thickness = 2 + round(2 * recency)
        cv2.line(image, pixels[index - 1], pixels[index], colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_polygon(
    image: Array, polygon: Sequence[Point], origin: Point, angle: float, colour: Colour
) -> None:
    """Fill `polygon`, rotated anticlockwise by `angle` radians and translated to `origin`."""
    cos, sin = math.cos(angle), math.sin(angle)
    points = [(origin[0] + x * cos - y * sin, origin[1] + x * sin + y * cos) for x, y in polygon]
    cv2.fillPoly(image, [_convert_to_pixels(points)], colour, cv2.LINE_AA, SUBPIXEL_BITS)


def _convert_to_pixels(points: Sequence[Point]) -> Array:
    """Convert lake coordinates, whose y axis points up, to fixed-point pixel coordinates."""
    flipped_points = np.multiply(points, (1, -1)) + np.array([0, LAKE_HEIGHT])
    return np.asarray(np.rint(flipped_points * PIXELS_PER_UNIT * 2**SUBPIXEL_BITS), np.int32)
