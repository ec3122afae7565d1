from itertools import product

import numpy as np
import pytest

from rlvisitor.analysis.envs.terrain import COLUMNS
from rlvisitor.analysis.envs.terrain_env import Terrain
from rlvisitor.analysis.summaries.algorithmic_teaching import (
    CandidatePool,
    LearnerModel,
    compute_distances,
    select_demonstrations,
)
from rlvisitor.analysis.summaries.terrain_candidates import build_terrain_pool

# The start states of `pool`.
A, B, C, D = range(4)


@pytest.fixture
def pool():
    """Each start state offers features (0, 0) or one alternative. An objective (1, w) takes the better."""
    weights = np.array([[1, w] for w in (1, 0, 0.5, 2, 4)])
    alternatives = np.array([[1, 1], [-0.75, 1], [-1.5, 1], [-3, 1]])
    takes_alternative = alternatives @ weights.T > 0
    feature_sums = takes_alternative[..., None] * alternatives[:, None]
    return CandidatePool(weights, feature_sums, feature_sums[:, :, None], takes_alternative.astype(int))


def test_compute_distances_of_each_kind(pool):
    assert compute_distances(pool, "reward").tolist() == [
        [0] * 5,
        [0, 0.75, 0.25, 0, 0],
        [0, 0, 0, 0.5, 2.5],
        [0, 0, 0, 0, 1],
    ]
    assert compute_distances(pool, "euclidean")[B].tolist() == [0, 1.25, 1.25, 0, 0]
    assert compute_distances(pool, "strategy")[D].tolist() == [0, 0, 0, 0, np.inf]


@pytest.mark.parametrize(
    ("learner_options", "expected_order", "expected_beliefs"),
    [
        ({"effect": "exact"}, [B, C], [1 / 3, 1]),
        ({"effect": "deterministic", "tolerance": 0.3}, [C, B], [1 / 3, 1 / 2]),
        ({"effect": "probabilistic", "tolerance": 1}, [C, B, D], [0.2711, 0.3402, 0.3463]),
        ({"effect": "probabilistic", "distance": "strategy"}, [B, C], [1 / 3, 1]),
    ],
)
def test_select_demonstrations_stops_without_gain(pool, learner_options, expected_order, expected_beliefs):
    learner = LearnerModel(**{"distance": "reward", "coverage": False, **learner_options})
    sequence = select_demonstrations(pool, learner, 10)
    assert sequence.start_states == expected_order
    assert sequence.beliefs[:, 0] == pytest.approx([0.2, *expected_beliefs], abs=1e-4)


def test_select_demonstrations_covers_strategies_and_reports_random_baseline(pool):
    pool.strategies[A] = 2
    sequence = select_demonstrations(pool, LearnerModel(effect="exact"), 10)
    assert sequence.start_states == [B, C, A]
    assert np.array_equal(sequence.beliefs[3], sequence.beliefs[2])
    assert sequence.random_beliefs[1] == pytest.approx(np.mean([1 / 5, 1 / 3, 1 / 3, 1 / 4]), abs=0.015)


def test_terrain_pool_routes_match_exhaustive_search():
    pool = build_terrain_pool((1, -2, 0.5))
    for seed, candidate in ((0, 0), (7, 40)):
        env, returns = Terrain(pool.weights[candidate]), []
        for actions in product(range(3), repeat=COLUMNS - 1):
            env.reset(seed=seed)
            returns.append(sum(env.step(action)[1] for action in actions))
        assert pool.feature_sums[seed, candidate] @ pool.weights[candidate] == pytest.approx(max(returns))
