import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from rlvisitor.analysis.annotation.clusters import renumber_by_size
from rlvisitor.analysis.annotation.effect_sizes import compute_group_differences
from rlvisitor.analysis.annotation.hdbscan import fit_hdbscan
from rlvisitor.analysis.annotation.label_masks import (
    build_automatic_masks,
    build_label_masks,
    convert_mask_to_spans,
    convert_masks_to_categories,
)
from rlvisitor.analysis.annotation.st_dbscan import MIN_NEIGHBOURS, RADIUS, TIME_WINDOW, fit_st_dbscan
from rlvisitor.analysis.core.columns import describe_column
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.selection import SelectionQuery, select_steps
from tests.support.step_tables import make_step_table


def make_revisiting_trajectory():
    """Return 40 steps at one position, 40 fast steps elsewhere, and 30 more steps at that position."""
    stationary = np.random.default_rng(0).normal(0.1, 0.002, (70, 2))
    moving = np.column_stack([np.linspace(0.2, 3, 40), np.zeros(40)])
    return np.concatenate([stationary[:40], moving, stationary[40:]])


def test_st_dbscan_separates_revisits_and_episodes():
    cluster_ids = renumber_by_size(fit_st_dbscan(make_revisiting_trajectory(), np.zeros(110)), 9)
    assert cluster_ids.tolist() == [1] * 40 + [0] * 40 + [2] * 30
    split_ids = renumber_by_size(fit_st_dbscan(make_revisiting_trajectory()[:40], np.arange(40) >= 25), 9)
    assert split_ids.tolist() == [1] * 25 + [2] * 15


@given(st.integers(0, 1000))
def test_st_dbscan_matches_sklearn_dbscan(seed):
    positions = np.random.default_rng(seed).normal(0, 0.008, (150, 2)).cumsum(axis=0)
    is_distant = np.linalg.norm(positions[:, None] - positions, axis=2) > RADIUS
    is_distant |= np.abs(np.subtract.outer(np.arange(150), np.arange(150))) > TIME_WINDOW
    expected = DBSCAN(0.5, min_samples=MIN_NEIGHBOURS, metric="precomputed").fit(is_distant.astype(float))
    cluster_ids, core = fit_st_dbscan(positions, np.zeros(150)), expected.core_sample_indices_
    assert np.array_equal(cluster_ids < 0, expected.labels_ < 0)
    assert np.array_equal(
        cluster_ids[core, None] == cluster_ids[core], expected.labels_[core, None] == expected.labels_[core]
    )


def test_hdbscan_clusters_across_episodes():
    true_labels = np.arange(24) % 2
    positions = true_labels[:, None] + np.random.default_rng(0).normal(0, 0.01, (24, 2))
    cluster_ids = fit_hdbscan(positions, np.arange(24))
    assert np.array_equal(cluster_ids[:, None] == cluster_ids, true_labels[:, None] == true_labels)


@given(st.lists(st.booleans(), min_size=9, max_size=9))
def test_label_mask_round_trip(mask):
    table = make_step_table(a=[[0] * 4, [0] * 2], b=[[0] * 3])
    masks = build_label_masks(table, [Label(name="x", steps=convert_mask_to_spans(table, np.array(mask)))])
    assert masks.get("x", np.zeros(9, bool)).tolist() == mask


def test_select_label_includes_overlapped_steps():
    table = make_step_table(a=[[0] * 5])
    masks = build_label_masks(
        table, [Label(name=name, steps={"a_s0": [span]}) for name, span in (("old", (0, 3)), ("new", (2, 4)))]
    )
    labelled_table = table.with_computed_columns({"label": lambda: convert_masks_to_categories(masks, 5)}, {})
    assert labelled_table.get_categories("label").codes.tolist() == [1, 1, 2, 2, 0]
    assert (
        select_steps(labelled_table, np.zeros((5, 2)), SelectionQuery(focus=("label:old",))).selected.tolist()
        == [True] * 3 + [False] * 2
    )


def test_automatic_labels_exclude_frequent_extremes():
    masks = build_automatic_masks(make_step_table(a=[[0] * 99 + [7], [0] * 900]))
    assert {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()} == {
        "Episode start": [0, 100],
        "Episode end": [99, 999],
        "Highest reward": [99],
    }


def test_group_differences_effect_size():
    rewards = np.random.default_rng(0).normal(size=2000)
    selected_mask = np.random.default_rng(1).random(2000) < 0.3
    [first, *others] = compute_group_differences(
        make_step_table(a=[(rewards + 2 * selected_mask).tolist()]), selected_mask, ~selected_mask
    )
    assert (first.name, others) == ("Step reward", [])
    assert first.effect_size == pytest.approx(2, abs=0.15)


def test_group_differences_absolute_value_and_single_outcome_column():
    is_final = np.arange(400) >= 380
    differences = compute_group_differences(
        make_step_table(a=[(np.where(is_final, 5, 1) * (-1) ** np.arange(400)).tolist()]), is_final, ~is_final
    )
    means_by_name = {
        difference.name: (difference.selected_mean, difference.other_mean) for difference in differences
    }
    assert means_by_name["Step reward, absolute"] == (5, 1)
    assert (
        len(means_by_name.keys() & {describe_column(key).label for key in ("steps_to_end", "future_reward")})
        == 1
    )
