from itertools import combinations

import numpy as np

from rlvisitor.analysis.core.selection import SelectionQuery, ValueRange, select_steps
from rlvisitor.analysis.embedding.spatial_index import Box, EmbeddingIndex
from rlvisitor.components.common.colours import GREY, assign_agent_colours, compute_colouring, hex_to_rgb
from rlvisitor.components.embedding.raster import render_embedding
from rlvisitor.components.embedding.viewport import Viewport
from tests.support.step_tables import make_step_table

FRAME = np.full((21, 16, 3), 200, np.uint8)


def render(table, positions, colour="agent", box=(0, 400, 0, 400), read_thumbnail=None, **query):
    """Return the raster and its colouring. Data units are pixels, with y counted from the bottom."""
    positions = np.asarray(positions, float)
    selection = select_steps(table, positions, SelectionQuery(**query))
    colouring = compute_colouring(table, colour, assign_agent_colours(table.agents), selection.visible)
    viewport = Viewport(Box(*box), 400, 400)
    raster = render_embedding(
        EmbeddingIndex(positions), viewport, colouring, selection, table.starts, read_thumbnail
    )
    return raster, colouring


def get_pixel(raster, x, y):
    return raster.image[399 - int(y), int(x)].astype(int)


def is_colour(rgba, colour):
    return rgba[3] > 0 and np.abs(rgba[:3] - hex_to_rgb([colour])[0]).max() < 14


def test_render_positions_and_paths_within_episodes():
    raster, colouring = render(
        make_step_table(a=[[0, 0]], b=[[0]]), [[50.5, 100.5], [150.5, 100.5], [250.5, 100.5]]
    )
    assert is_colour(get_pixel(raster, 50, 100), colouring.palette[0])
    assert is_colour(get_pixel(raster, 250, 100), colouring.palette[1])
    assert get_pixel(raster, 100, 100)[3] > 0
    assert get_pixel(raster, 200, 100)[3] == 0


def test_render_unselected_hidden_and_marked_states():
    table, positions = (
        make_step_table(a=[[0], [1], [2], [3]]),
        [[x + 0.5, 100.5] for x in (50, 150, 250, 350)],
    )
    raster, colouring = render(
        table,
        positions,
        focus=("episode:a_s0",),
        marked_ranges=(ValueRange("reward", 2, 2),),
        hidden_ranges=(ValueRange("reward", 3, 3),),
    )
    assert is_colour(get_pixel(raster, 50, 100), colouring.palette[0])
    assert is_colour(get_pixel(raster, 150, 100), GREY)
    assert get_pixel(raster, 350, 100)[3] == 0
    assert (get_pixel(raster, 54, 104)[3], get_pixel(raster, 254, 104)[3] > 200) == (0, True)


def make_dense_embedding(count):
    table = make_step_table(a=[[0] * 1234 + [5] + [0] * (count - 1235)])
    return table, np.random.default_rng(0).uniform(0, 400, (count, 2))


def test_render_rare_state_on_top_in_dense_embedding():
    table, positions = make_dense_embedding(300_000)
    for options in ({"marked_ranges": (ValueRange("reward", 5, 5),)}, {}):
        raster, colouring = render(table, positions, "reward", **options)
        assert is_colour(get_pixel(raster, *positions[1234]), colouring.palette[colouring.codes[1234]])


def test_render_adds_paths_then_disjoint_thumbnails_on_zoom():
    table, positions = make_dense_embedding(50_000)
    overview, zoomed, fully_zoomed = (
        render(table, positions, box=(0, side, 0, side), read_thumbnail=lambda row: FRAME)[0]
        for side in (400, 120, 40)
    )
    assert [
        (raster.has_paths, bool(raster.thumbnail_boxes)) for raster in (overview, zoomed, fully_zoomed)
    ] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    assert len(fully_zoomed.thumbnail_boxes) >= 4
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations(fully_zoomed.thumbnail_boxes, 2):
        assert x1 + w1 <= x2 or x2 + w2 <= x1 or y1 + h1 <= y2 or y2 + h2 <= y1


def test_colour_scale_clips_outliers_and_follows_filter():
    table = make_step_table(a=[[*np.linspace(0, 1, 999), 1e6]], b=[[np.nan, 0.25, 0.5]])
    positions = np.zeros((len(table), 2))
    colouring = render(table, positions, "reward")[1]
    assert (round(colouring.scale.high, 1), colouring.scale.clipped, colouring.has_missing_values) == (
        1,
        (False, True),
        True,
    )
    filtered = render(table, positions, "reward", focus=("agent:b",), only_focus=True)[1].scale
    assert (filtered.low, filtered.high) == (0.25, 0.5)


def test_render_highlighted_transition_as_linked_diamond():
    table, positions = make_step_table(a=[[1, 0, 0]]), np.array([[200.5, 200.5], [20, 20], [40, 20]])
    states = EmbeddingIndex(np.array([[100.5, 200.5], [200.5, 300.5], [300.5, 200.5]]))
    selection = select_steps(table, positions, SelectionQuery(lasso=(190, 190, 210, 190, 200, 220)))
    colouring = compute_colouring(table, "action", {}, selection.visible)
    raster = render_embedding(
        EmbeddingIndex(positions),
        Viewport(Box(0, 400, 0, 400), 400, 400),
        colouring,
        selection,
        table.starts,
        None,
        use_diamonds=True,
        background_index=states,
    )
    assert [get_pixel(raster, *position)[3] > 0 for position in ((150, 200), (200, 250), (250, 200))] == [
        True,
        True,
        False,
    ]
    assert (get_pixel(raster, 204, 200)[3] > 200, get_pixel(raster, 203, 197)[3]) == (True, 0)
