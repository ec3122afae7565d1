from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.summaries.highlights import (
    DiversityCriterion,
    compute_similarity_threshold,
    select_highlights,
)


def test_select_highlights_enforces_spacing_and_diversity():
    importance, features = np.zeros(20), np.repeat([[0.0], [10]], [13, 7], axis=0)
    importance[[3, 4, 10, 16]] = 9, 8, 7, 5
    starts, diversity = np.array([0, 20]), DiversityCriterion(lambda start, end: features[start:end], 1)
    assert select_highlights(importance, starts, 2, 2, 2) == [(3, 1, 6), (10, 8, 13)]
    assert [span.row for span in select_highlights(importance, starts, 2, 2, 2, diversity)] == [3, 16]


def test_similarity_threshold_is_third_percentile_of_distances():
    assert compute_similarity_threshold(np.arange(201.0)[:, None]) == pytest.approx(4)


@given(
    st.lists(st.lists(st.floats(0, 9) | st.just(np.nan), min_size=1, max_size=40), min_size=1, max_size=4),
    st.integers(1, 9),
    st.integers(0, 15),
)
def test_select_highlights_clips_are_disjoint_and_within_episodes(episodes, count, context_steps):
    importance, starts = np.concatenate(episodes), np.cumsum([0, *map(len, episodes)])
    spans = select_highlights(importance, starts, count, context_steps)
    assert len(spans) <= count
    max_importance = np.sort(importance[np.isfinite(importance)])[-1:]
    assert importance[[span.row for span in spans[:1]]].tolist() == max_importance.tolist()
    assert all(first.end <= second.start for first, second in combinations(sorted(spans), 2))
    assert not any(span.start < start < span.end for span in spans for start in starts)
