import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.explanations.vector_counterfactual import SearchBounds, find_vector_counterfactual

ORIGIN, NO_REFERENCE_STATES = np.zeros(2), np.empty((0, 2))


def make_bounds(high=(9, 9), scale=(1, 1), is_integer=(False, False)):
    return SearchBounds(np.full(2, -9), np.array(high), np.array(scale), np.array(is_integer))


def score_linear_policy(states):
    return np.column_stack([np.full(len(states), 5), states @ [3, 4]])


def search_from_origin(score_actions, bounds, reference_states=NO_REFERENCE_STATES):
    return find_vector_counterfactual(score_actions, ORIGIN, 1, bounds, reference_states)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (make_bounds(), (0.6, 0.8)),
        (make_bounds(high=(9, 0.5)), (1, 0.5)),
        (make_bounds(scale=(1, 0)), (5 / 3, 0)),
        (make_bounds(scale=(4, 3)), (5 / 6, 5 / 8)),
        (make_bounds(is_integer=(False, True)), (1 / 3, 1)),
    ],
)
def test_search_finds_nearest_point_beyond_linear_boundary(bounds, expected):
    assert search_from_origin(score_linear_policy, bounds) == pytest.approx(expected, abs=0.005)


def test_search_returns_none_for_constant_policy_or_infeasible_bounds():
    assert search_from_origin(lambda states: np.tile([1, 0], (len(states), 1)), make_bounds()) is None
    assert search_from_origin(score_linear_policy, make_bounds(high=(0.5, 0.5))) is None


def test_search_uses_reference_state_in_region_that_probes_miss():
    def score_small_region(states):
        return np.column_stack([np.full(len(states), -0.01), -np.linalg.norm(states - [3, 4], axis=1)])

    assert search_from_origin(score_small_region, make_bounds()) is None
    counterfactual = search_from_origin(score_small_region, make_bounds(), np.array([[3.0, 4]]))
    assert np.linalg.norm(counterfactual) == pytest.approx(4.99, abs=0.004)


@given(st.integers(0, 1000), st.integers(1, 30))
def test_search_reaches_random_hyperplane_at_its_distance(seed, size):
    normal = np.random.default_rng(seed).normal(size=size)
    bounds = SearchBounds(np.full(size, -np.inf), np.full(size, np.inf), np.ones(size), np.zeros(size, bool))

    def score_actions(states):
        return np.column_stack([np.full(len(states), np.linalg.norm(normal)), states @ normal])

    counterfactual = find_vector_counterfactual(score_actions, np.zeros(size), 1, bounds, np.empty((0, size)))
    assert 1 < np.linalg.norm(counterfactual) < 1.01
