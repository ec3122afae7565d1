from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.steps import Categories
from rlvisitor.analysis.diagnosis.policy_diff import (
    PolicyDiff,
    compute_action_distances,
    compute_disagreement_mask,
    compute_disagreement_scores,
    describe_largest_change,
)
from rlvisitor.components.comparison.policy_diff_chart import build_policy_diff_figure

TWO_ACTIONS = ActionSpec(kind="discrete", names=("left", "right"))
ACTION_SPECS = [
    ActionSpec(kind="discrete", names=("a", "b", "c")),
    ActionSpec(kind="multi-discrete", names=("a", "b"), categories=(3, 3)),
    ActionSpec(kind="continuous", names=("a", "b"), low=(0, -2), high=(2, 2)),
]


def make_q_outputs(*q_values):
    return {"choice": np.argmax(q_values, axis=1), "q_values": np.array(q_values, float)}


def make_policy_diff(spec, actions_by_agent, evaluated_mask, runs=None):
    """Build a diff of agents of `runs`, which has one letter per agent. The runs record the rows in turn."""
    outputs = [{"choice": np.array(actions)} for actions in actions_by_agent]
    runs = runs or "a" * len(outputs)
    agents = [
        SimpleNamespace(id=str(index), spec=SimpleNamespace(action=spec, run=run, attachment=None))
        for index, run in enumerate(runs)
    ]
    run_keys = tuple(dict.fromkeys(runs))
    categories = Categories(np.arange(len(evaluated_mask)) % len(run_keys), run_keys, run_keys)
    table = SimpleNamespace(get_categories={"run": categories}.get)
    return PolicyDiff(agents, outputs, np.array(evaluated_mask), table)


def test_disagreement_scores_match_formula_and_are_nan_on_agreement():
    first, second = make_q_outputs((3, 1), (3, 1)), make_q_outputs((0, 4), (9, 0))
    np.testing.assert_equal(compute_disagreement_scores(first, second, TWO_ACTIONS), [6, np.nan])
    assert np.isnan(compute_disagreement_scores(first, first, TWO_ACTIONS)).all()


@given(st.sampled_from(ACTION_SPECS), st.integers(2, 6), st.integers(0, 1000))
def test_disagreement_equals_mean_pairwise_distance(spec, agent_count, seed):
    shape = (agent_count, 7) if spec.kind == "discrete" else (agent_count, 7, 2)
    actions = np.random.default_rng(seed).integers(3, size=shape)
    expected = np.mean([compute_action_distances(*pair, spec) for pair in combinations(actions, 2)], axis=0)
    assert make_policy_diff(spec, actions, [True] * 7).disagreement == pytest.approx(expected)


def test_first_agreeing_index_and_summaries_skip_unevaluated_rows():
    policy_diff = make_policy_diff(TWO_ACTIONS, ([1, 0, 1], [1, 1, 0], [1, 1, 1]), [True, True, False, True])
    assert policy_diff.first_agreeing_index.tolist() == [0, 1, -1, 2]
    summaries = policy_diff.summarise_policies(np.array([False, True, True, True]))
    actual = [(summary.actions["right"], summary.agreement, summary.value) for summary in summaries]
    assert actual == [(0.5, 0.5, None), (0.5, 0.5, None), (1, 1, None)]


def test_describe_largest_change_detects_opposite_policies_with_equal_frequencies():
    policy_diff = make_policy_diff(TWO_ACTIONS, ([0, 1], [1, 0]), [True] * 2)
    summaries = policy_diff.summarise_policies(np.ones(2, bool))
    description = describe_largest_change(summaries, {"0": "a", "1": "b"}, TWO_ACTIONS)
    assert "differs in 100.0% of the states" in description


def test_disagreement_mask_detects_difference_in_one_of_many_dimensions():
    spec = ActionSpec(kind="continuous", names=tuple("abcdefghijkl"), low=(-1,) * 12, high=(1,) * 12)
    assert compute_disagreement_mask(np.eye(12)[:1], -np.eye(12)[:1], spec).all()


def test_timelines_stay_within_run():
    actions = ([0, 0, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0], [1, 0, 1, 1])
    policy_diff = make_policy_diff(TWO_ACTIONS, actions, [True] * 4, runs="abab")
    summaries = policy_diff.summarise_policies(np.ones(4, bool))
    titles = {"0": "a1", "1": "b1", "2": "a2", "3": "b2"}
    assert [summary.changed for summary in summaries] == [0, 0, 0.25, 0.25]
    assert [(summary.reference, summary.agreement) for summary in summaries] == [
        ("2", 0.75),
        ("3", 0.75),
        ("2", 1),
        ("3", 1),
    ]
    assert policy_diff.first_agreeing_index.tolist() == [0, 3, 0, 1]
    assert describe_largest_change(summaries, titles, TWO_ACTIONS) == (
        "The largest change within a run is from a1 to a2: left goes from 75% to 100%."
    )
    right_trace = build_policy_diff_figure(summaries, titles, stacked=False)["data"][1]
    assert right_trace["customdata"] == ["a1", "a2", "", "b1", "b2"]
    np.testing.assert_equal(np.asarray(right_trace["y"], float), [0.25, 0, np.nan, 1, 0.75])


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (([0, 0], [1, 0]), "The largest difference is in left: 100% for a, against 50% for b."),
        (([0, 1], [1, 0]), "Between a and b, the greedy action differs in 100.0% of the states"),
        (([0, 1], [0, 1]), "All have the same greedy actions on these states."),
    ],
)
def test_unrelated_runs_have_differences_and_no_changes(actions, expected):
    summaries = make_policy_diff(TWO_ACTIONS, actions, [True] * 2, "ab").summarise_policies(np.ones(2, bool))
    description = describe_largest_change(summaries, {"0": "a", "1": "b"}, TWO_ACTIONS)
    assert description.startswith(f"These agents are from different runs. {expected}")
    assert [summary.changed for summary in summaries] == [0, 0]


def test_chart_labels_runs_if_agents_are_too_many():
    policy_diff = make_policy_diff(TWO_ACTIONS, [[0]] * 8, [True], runs="aaaabbbb")
    summaries = policy_diff.summarise_policies(np.ones(1, bool))
    figure = build_policy_diff_figure(summaries, dict.fromkeys("01234567", "agent"), stacked=True)
    axis = figure["layout"]["xaxis"]
    assert ([*axis["tickvals"]], [*axis["ticktext"]]) == ([1.5, 6.5], ["a", "b"])
