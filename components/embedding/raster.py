"""Server-side rasterisation of an embedding, with more detail when fewer states are visible.

A browser cannot draw a million points at interactive speed, and some have no WebGL. Rasterising here takes
about the same time for any number of states.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.selection import Selection
from rlvisitor.analysis.embedding.spatial_index import EmbeddingIndex
from rlvisitor.components.common.colours import GREY, Colouring, hex_to_rgb
from rlvisitor.components.embedding.viewport import ProjectedPoints, ProjectedPointsCache, Viewport

MAX_STATES_FOR_PATHS = 8000
MAX_STATES_FOR_THUMBNAILS = 1200
MAX_THUMBNAILS = 24
THUMBNAIL_SIDE = 76
# A step longer than this fraction of the viewport is a jump. Jumps are drawn faintly, and only if they are
# shorter than MAX_JUMP_LENGTH viewports and at most MAX_STEPS_WITH_JUMPS steps are drawn.
MAX_PATH_STEP_LENGTH = 0.22
MAX_JUMP_LENGTH = 50
MAX_STEPS_WITH_JUMPS = 600


@dataclass(frozen=True)
class Raster:
    image: Array
    """RGBA, transparent where nothing is drawn, so that it suits either theme."""
    visible_count: int
    has_paths: bool
    thumbnail_boxes: list[tuple[int, int, int, int]]
    """The left, top, width and height of each thumbnail, in image pixels."""


def render_embedding(
    spatial_index: EmbeddingIndex,
    viewport: Viewport,
    colouring: Colouring,
    selection: Selection,
    episode_starts: Array | None,
    read_thumbnail: Callable[[int], Array | None] | None,
    use_diamonds: bool = False,
    background_index: EmbeddingIndex | None = None,
    points_cache: ProjectedPointsCache | None = None,
) -> Raster:
    """Rasterise the states in `viewport`.

    Args:
        spatial_index: The positions of the steps.
        viewport: The region to render and the image size.
        colouring: The colour of each step.
        selection: The visible, highlighted and marked steps.
        episode_starts: The first row of each episode, followed by the row count. None omits the paths.
        read_thumbnail: Returns a row's RGB frame, or None if it has none. None omits the thumbnails.
        use_diamonds: If True, draw diamonds without paths. This is the style of transitions.
        background_index: The positions of states to draw in grey. Each highlighted transition is joined to
            its state and next state.
        points_cache: A cache of projections to reuse between calls.
    """
    canvas = _Canvas(spatial_index, viewport, colouring)
    project = points_cache or ProjectedPointsCache(spatial_index)
    visible = spatial_index.get_box_mask(viewport.box) & selection.visible
    highlighted_mask = selection.highlighted
    if highlighted_mask is None and colouring.categories and colouring.categories.has_ungrouped_code:
        highlighted_mask, episode_starts = selection.visible & (colouring.codes > 0), None
    foreground = visible if highlighted_mask is None else visible & highlighted_mask
    visible_count, foreground_count = int(np.count_nonzero(visible)), int(np.count_nonzero(foreground))
    radius = _compute_marker_radius(visible_count, viewport)
    visible_points = project(viewport, visible)
    if background_index:
        canvas.draw_markers(
            ProjectedPoints(
                background_index, viewport, background_index.get_box_mask(viewport.box) & selection.visible
            ),
            min(radius, 1.2),
            0.35,
            use_grey=True,
        )
        if (
            episode_starts is not None
            and highlighted_mask is not None
            and foreground_count <= MAX_STEPS_WITH_JUMPS
        ):
            canvas.draw_transition_links(foreground, episode_starts, background_index)
    elif visible_count > MAX_STATES_FOR_PATHS:
        canvas.draw_density(visible_points)
    shape = "diamond" if use_diamonds else "disc"
    if highlighted_mask is not None:
        canvas.draw_markers(visible_points, radius, opacity=0.4, use_grey=True, shape=shape)
        radius = max(radius, min(_compute_marker_radius(foreground_count, viewport), 2.2))
    has_paths = (
        episode_starts is not None and not use_diamonds and 0 < foreground_count <= MAX_STATES_FOR_PATHS
    )
    if has_paths and episode_starts is not None:
        canvas.draw_paths(
            foreground, selection.visible if highlighted_mask is None else highlighted_mask, episode_starts
        )
    foreground_points = visible_points if highlighted_mask is None else project(viewport, foreground)
    if selection.marked is None:
        canvas.draw_markers(foreground_points, radius, shape=shape)
    else:
        canvas.draw_markers(
            ProjectedPoints(spatial_index, viewport, foreground & ~selection.marked), radius, shape=shape
        )
        canvas.draw_markers(
            ProjectedPoints(spatial_index, viewport, foreground & selection.marked),
            max(radius + 0.5, 2.0),
            shape="square",
        )
    thumbnail_boxes = (
        canvas.draw_thumbnails(foreground_points, read_thumbnail)
        if read_thumbnail and visible_count <= MAX_STATES_FOR_THUMBNAILS
        else []
    )
    return Raster(canvas.to_rgba(), visible_count, has_paths, thumbnail_boxes)


def _compute_marker_radius(count: int, viewport: Viewport) -> float:
    """Return the largest marker radius, in CSS pixels, at which `count` markers leave most pixels empty."""
    area = viewport.width * viewport.height / viewport.pixel_ratio**2
    return float(np.clip(0.5 * (area / max(count, 1)) ** 0.35, 0.75, 4.0))


class _Canvas:
    def __init__(self, spatial_index: EmbeddingIndex, viewport: Viewport, colouring: Colouring) -> None:
        self._spatial_index = spatial_index
        self._viewport = viewport
        self._shape = (viewport.height, viewport.width)
        self._colouring = colouring
        self._palette = _pack_palette(colouring.palette)
        # With premultiplied alpha, compositing a layer takes one multiplication and one addition.
        self._image: Array = np.zeros((*self._shape, 4), np.uint8)

    def draw_density(self, points: ProjectedPoints) -> None:
        self._composite_grey(points.density_alpha)

    def draw_markers(
        self,
        points: ProjectedPoints,
        radius: float,
        opacity: float = 0.95,
        use_grey: bool = False,
        shape: str = "disc",
    ) -> None:
        if not len(points.rows):
            return
        alpha = points.compute_alpha(radius, shape, opacity)
        if use_grey:
            self._composite_grey(alpha)
            return
        codes, background = self._colouring.codes, self._colouring.background_code
        top_rows = points.compute_top_rows(radius, shape, None if background is None else codes == background)
        self._composite_colours(self._palette.take(codes.take(top_rows)), alpha)

    def draw_paths(self, visible: Mask, eligible: Mask, episode_starts: Array) -> None:
        has_segment = eligible[:-1] & eligible[1:] & (visible[:-1] | visible[1:])
        has_segment[episode_starts[1:-1] - 1] = False
        rows = np.flatnonzero(has_segment)
        endpoint_rows = np.stack([rows, rows + 1], axis=1)
        segments = np.stack(
            self._viewport.to_pixels(
                self._spatial_index.x[endpoint_rows], self._spatial_index.y[endpoint_rows]
            ),
            axis=2,
        )
        lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
        lengths /= max(self._shape)
        opacity = float(np.clip(12 * self._viewport.pixel_ratio / np.sqrt(len(rows) + 1), 0.25, 0.55))
        if len(rows) <= MAX_STEPS_WITH_JUMPS:
            is_jump = (lengths > MAX_PATH_STEP_LENGTH) & (lengths < MAX_JUMP_LENGTH)
            self._draw_lines(
                rows[is_jump], segments[is_jump], min(opacity, max(0.1, 10 / (np.count_nonzero(is_jump) + 1)))
            )
        self._draw_lines(
            rows[lengths <= MAX_PATH_STEP_LENGTH], segments[lengths <= MAX_PATH_STEP_LENGTH], opacity
        )

    def draw_transition_links(self, transitions: Mask, episode_starts: Array, states: EmbeddingIndex) -> None:
        """Draw a line from each transition to its state and its next state in `states`."""
        rows = np.flatnonzero(transitions)
        # The state after an episode's last step is not embedded.
        non_final_rows = rows[~np.isin(rows + 1, episode_starts)]
        rows, state_rows = np.concatenate([rows, non_final_rows]), np.concatenate([rows, non_final_rows + 1])
        endpoints = np.stack([self._spatial_index.positions[rows], states.positions[state_rows]], axis=1)
        segments = np.stack(self._viewport.to_pixels(endpoints[..., 0], endpoints[..., 1]), axis=2)
        is_drawable = (np.abs(segments) < MAX_JUMP_LENGTH * max(self._shape)).all(axis=(1, 2))
        self._draw_lines(rows[is_drawable], segments[is_drawable], 0.35)

    def _draw_lines(self, rows: Array, segments: Array, opacity: float) -> None:
        layer = np.zeros_like(self._image)
        fixed_point = np.rint((segments - 0.5) * 8).astype(np.int32)
        colours = self._palette[self._colouring.codes[rows]]
        for colour in np.unique(colours):
            lines = list(fixed_point[colours == colour])
            cv2.polylines(layer, lines, False, tuple(colour.tobytes()), 1, cv2.LINE_AA, shift=3)
        self._composite(cv2.convertScaleAbs(layer, alpha=opacity))

    def draw_thumbnails(
        self, points: ProjectedPoints, read_thumbnail: Callable[[int], Array | None]
    ) -> list[tuple[int, int, int, int]]:
        """Draw non-overlapping thumbnails, each just above its state, and return their boxes."""
        width = self._viewport.width
        side, border = (
            round(THUMBNAIL_SIDE * self._viewport.pixel_ratio),
            round(2 * self._viewport.pixel_ratio),
        )
        offset, spacing = 4 * border, round(side * 1.6)
        boxes: list[tuple[int, int, int, int]] = []
        anchors: list[tuple[int, int]] = []
        for row, pixel in zip(points.rows[::-1].tolist(), points.pixels[::-1].tolist(), strict=True):
            y, x = divmod(pixel, width)
            is_inside = side // 2 < x < width - side // 2 - 1 and y > side + offset
            if not is_inside or any(
                abs(x - anchor_x) < spacing and abs(y - anchor_y) < spacing for anchor_x, anchor_y in anchors
            ):
                continue
            anchors.append((x, y))
            if (frame := read_thumbnail(row)) is not None:
                colour = tuple(self._palette[self._colouring.codes[row]].tobytes())
                tile = _build_thumbnail(frame, side, border, colour)
                top, left = y - offset - tile.shape[0], x - tile.shape[1] // 2
                self._image[top : y - offset, left : left + tile.shape[1]] = tile
                cv2.line(self._image, (x, y - offset), (x, y), colour, border)
                boxes.append((left, top, tile.shape[1], tile.shape[0]))
            if len(anchors) == MAX_THUMBNAILS:
                break
        return boxes

    def to_rgba(self) -> Array:
        return cv2.cvtColor(self._image, cv2.COLOR_mRGBA2RGBA)

    def _composite_grey(self, alpha: Array) -> None:
        lookup_table = np.outer(np.arange(256) / 255, [*hex_to_rgb([GREY])[0], 255]).round().astype(np.uint8)
        self._composite(cv2.LUT(cv2.merge([alpha] * 4), lookup_table[None]))

    def _composite_colours(self, colours: Array, alpha: Array) -> None:
        self._composite(
            cv2.multiply(
                colours.view(np.uint8).reshape(*self._shape, 4), cv2.merge([alpha] * 4), scale=1 / 255
            )
        )

    def _composite(self, layer: Array) -> None:
        transparency = cv2.merge([cv2.bitwise_not(cv2.extractChannel(layer, 3))] * 4)
        self._image = cv2.add(layer, cv2.multiply(self._image, transparency, scale=1 / 255))


def _pack_palette(palette: list[str]) -> Array:
    """Pack each colour into one 32-bit RGBA value, which is much faster to index than three bytes."""
    return np.pad(hex_to_rgb(palette), ((0, 0), (0, 1)), constant_values=255).view(np.uint32).ravel()


def _build_thumbnail(frame: Array, side: int, border: int, colour: tuple[int, ...]) -> Array:
    scale = (side - 2 * border) / max(frame.shape[:2])
    size = (max(1, int(frame.shape[1] * scale)), max(1, int(frame.shape[0] * scale)))
    resized_frame = cv2.cvtColor(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2RGBA)
    return cv2.copyMakeBorder(
        resized_frame, border, border, border, border, cv2.BORDER_CONSTANT, value=colour
    )
