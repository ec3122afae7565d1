import numpy as np
import pytest

from rlvisitor.analysis.embedding.quality import (
    compute_embedding_quality,
    find_similar_rows,
    sample_candidate_rows,
)


def test_distortion_high_only_in_randomised_region():
    rng = np.random.default_rng(0)
    states = rng.random((2000, 2)) + np.repeat([[0, 0], [5, 0]], 1000, axis=0)
    positions = np.vstack([states[:1000] * 3, rng.random((1000, 2)) + 20])
    quality = compute_embedding_quality(states, positions, np.vstack([positions, [np.nan, np.nan]]))
    assert quality.recall == pytest.approx(0.5, abs=0.02)
    assert quality.distortion[:1000].max() < 0.02
    assert quality.distortion[1000:2000].min() > 0.85
    assert np.isnan(quality.distortion[-1])


def test_candidate_rows_exclude_duplicate_and_unembedded_states():
    states = np.array([[0, 0], [0, 0], [1, 0], [2, 0]], np.float16)
    positions = np.array([[0, 0], [0, 0], [1, 0], [np.nan, np.nan]])
    assert sorted(states[sample_candidate_rows(states, positions), 0]) == [0, 1]
    assert compute_embedding_quality(states[1:3], positions[1:3], positions).neighbours == 0


def test_find_similar_rows_excludes_adjacent_steps():
    # The first episode moves forwards and then backwards. The second moves forwards.
    features = np.concatenate([np.arange(30), np.arange(30)[::-1] + 0.25, np.arange(30) + 0.125])[:, None]
    assert find_similar_rows(features, np.array([0, 60, 90]), 5, 2) == [(65, 0.125), (54, 0.25)]
    assert find_similar_rows(features[:4], np.array([0, 2, 4]), 0, 5) == [(2, 2.0)]


def test_recall_counts_tied_neighbours():
    grid = np.indices((12, 12)).reshape(2, -1).T.astype(float)
    assert compute_embedding_quality(grid, grid[:, ::-1] * [1, 1 + 1e-9], grid).recall == 1
