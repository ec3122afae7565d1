import numpy as np
import pytest
from scipy.spatial.distance import pdist

from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean
from rlvisitor.analysis.embedding.decision_point_ranking import rank_decision_points
from rlvisitor.analysis.embedding.decision_points import build_decision_graph, merge_states
from tests.support.step_tables import make_step_table

X_VALUES = np.linspace(0, 1, 11)


def make_path(slope):
    """Return a path along y = 0.5 up to step 5, and with `slope` after it."""
    return np.column_stack([X_VALUES, 0.5 + slope * np.maximum(X_VALUES - 0.5, 0)])


def build_graph(*paths):
    episode_indices = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    return build_decision_graph(
        np.concatenate(paths), np.ones(len(episode_indices), bool), episode_indices, 0.015
    )


def test_rank_decision_points_single_split():
    table = make_step_table(
        up=[[9] * 5 + [0] * 5 + [final_reward] for final_reward in (10, 12, 14)], down=[[0] * 11] * 3
    )
    graph = build_graph(*[make_path(1)] * 3, *[make_path(-1)] * 3)
    [point] = rank_decision_points(table, graph, 5)
    assert (point.t, point.score) == (5, 6)
    up, down = sorted(point.branches, key=lambda branch: -branch.mean_return)
    assert (up.agents, up.mean_return, down.agents, down.mean_return) == ({"up": 3}, 12, {"down": 3}, 0)
    assert (up.interval, down.interval) == (None, None)
    assert np.flatnonzero(graph.degree_balance).tolist() == [graph.node_indices[5]]
    assert sorted(graph.edge_counts) == [3] * 10 + [6] * 5


def test_branch_interval_is_the_shared_estimate_and_never_has_zero_width():
    final_rewards = list(range(10, 22))
    table = make_step_table(up=[[0] * 10 + [reward] for reward in final_rewards], down=[[1] * 11] * 12)
    [point] = rank_decision_points(table, build_graph(*[make_path(1)] * 12, *[make_path(-1)] * 12), 5)
    up, down = sorted(point.branches, key=lambda branch: -branch.mean_return)
    expected = estimate_mean(final_rewards)
    assert expected.low < 15.5 < expected.high
    assert up.interval == pytest.approx((expected.low, expected.high))
    assert (down.mean_return, down.interval) == (6, None)


def test_branching_scores_zero_for_identical_episodes_with_loops():
    random_walk = np.random.default_rng(0).integers(4, size=(200, 2)) / 4
    assert not build_graph(random_walk, random_walk, random_walk).compute_branching_scores().any()


def test_branching_scores_zero_for_crossing_or_merging_paths():
    crossing_path = np.column_stack([np.full(11, 0.5), X_VALUES])
    assert not build_graph(make_path(0), crossing_path).compute_branching_scores().any()
    merging_graph = build_graph(make_path(1)[::-1], make_path(-1)[::-1])
    assert (merging_graph.compute_branching_scores().any(), merging_graph.degree_balance.min()) == (False, -1)


def test_merge_states_bounds_node_diameter():
    positions = np.column_stack([np.linspace(0, 1, 5000), np.zeros(5000)])
    nodes = merge_states(positions, 0.015)
    assert max(pdist(positions[nodes == node]).max(initial=0) for node in set(nodes)) < 0.036


def test_build_decision_graph_empty_mask():
    graph = build_decision_graph(make_path(0), np.zeros(11, bool), np.zeros(11, int), 0.015)
    assert (len(graph.node_sizes), len(graph.edges), len(graph.compute_branching_scores())) == (0, 0, 0)
