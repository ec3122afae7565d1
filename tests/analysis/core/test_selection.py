import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.selection import SelectionQuery, ValueRange, find_points_in_polygon, select_steps
from rlvisitor.analysis.core.timeline import Timeline
from rlvisitor.analysis.embedding.spatial_index import EmbeddingIndex
from tests.support.step_tables import make_step_table

STEPS = make_step_table(a=[[1, 2, 3], [5]], b=[[0, 4]])
POSITIONS = np.column_stack([np.arange(6.0), np.zeros(6)])


def mask_to_rows(mask):
    return None if mask is None else np.flatnonzero(mask).tolist()


def select_rows(**query):
    selection = select_steps(STEPS, POSITIONS, SelectionQuery(**query))
    return mask_to_rows(selection.visible), mask_to_rows(selection.selected), mask_to_rows(selection.marked)


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=3, max_size=12))
def test_find_points_in_polygon_matches_opencv(vertices):
    points = np.random.default_rng(0).uniform(-50, 50, (1500, 2)).astype(np.float32)
    polygon = np.array(vertices, np.float32)
    expected = [cv2.pointPolygonTest(polygon, point, False) > 0 for point in points.tolist()]
    assert find_points_in_polygon(points, polygon.astype(float)).tolist() == expected


def test_select_steps_unites_episode_categories_and_intersects_others():
    all_rows = list(range(6))
    assert select_rows() == (all_rows, None, None)
    assert select_rows(focus=("agent:b", "episode:a_s1")) == (all_rows, [3, 4, 5], None)
    assert select_rows(focus=("checkpoint:0", "action:LEFT")) == (all_rows, [0, 2, 3], None)
    assert select_rows(focus=("agent:a",), lasso=(1.5, -1, 9, -1, 9, 1, 1.5, 1)) == (all_rows, [2, 3], None)
    assert select_rows(focus=("agent:b",), only_focus=True) == ([4, 5], None, None)


def test_select_steps_marks_and_hides_value_ranges():
    assert select_rows(marked_ranges=(ValueRange("reward", 3, None),))[2] == [2, 3, 5]
    assert select_rows(marked_ranges=(ValueRange("reward", 2, 4, ("a_s0", 2), ("b_s0", 0)),))[2] == [2]
    assert select_rows(
        hidden_ranges=(ValueRange("t", None, 0),), marked_ranges=(ValueRange("reward", 3, None),)
    ) == (
        [1, 2, 5],
        None,
        [2, 5],
    )


def test_select_steps_ignores_missing_columns_and_episodes():
    missing_ranges = (ValueRange("value", 0, 1), ValueRange("reward", 0, 9, ("missing_s0", 0), ("b_s0", 0)))
    assert (
        select_rows(focus=("agent:missing", "reward:1", "x"), only_focus=True, hidden_ranges=missing_ranges)
        == select_rows()
    )


def test_timeline_slices_filtered_episodes_to_window():
    timeline = Timeline(STEPS, np.array([True, False, True]), (("a_s0", 2), ("b_s0", 0)))
    assert (timeline.first_tick, timeline.last_tick) == (2, 3)
    assert timeline.slice_window(STEPS.get_values("reward")).tolist() == [3, 0]


def test_embedding_index_box_excludes_outliers_and_nearest_prefers_highlighted():
    positions = np.random.default_rng(0).uniform(0, 1, (2000, 2))
    positions[:4] = [[500, 500], [np.nan, np.nan], [2, 2], [2.05, 2]]
    index = EmbeddingIndex(positions)
    np.testing.assert_allclose(index.default_box, [0, 1, 0, 1], atol=0.06)
    visible = np.ones(2000, bool)
    assert index.find_nearest_row(2.01, 2, (0.1, 0.1), None, visible) == 2
    assert index.find_nearest_row(2.01, 2, (0.1, 0.1), np.arange(2000) == 3, visible) == 3
    assert index.find_nearest_row(3, 3, (0.1, 0.1), visible) is None
