"""The comparison of behaviour, on planted differences and on identical groups."""

import numpy as np
import pytest

from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.runs.behaviour.differences import compare_behaviour, compute_adjusted_p_values
from tests.support.judged_agents import compute_findings, make_agent, make_episode


def make_run(name, generator, length=40, episode_count=4, shift=0.0, scale=1.0, right_rate=0.5, final=None):
    """Make episodes in which obs_0 is planted, and obs_1 drifts with time. With `final`, they fail there."""
    episodes, seed_offset = [], generator.normal(0, 0.1)
    for _ in range(episode_count):
        values = generator.normal(shift + seed_offset, scale, length + 1)
        values[-1] = final or 0
        columns = {
            "obs_0": values,
            "obs_1": np.arange(length + 1.0) + generator.normal(0, 1, length + 1),
            "action": (generator.random(length) < right_rate).astype(int),
        }
        episodes.append(make_episode("failure" if final else "success", length, columns=columns))
    return make_agent(name, episodes)[1]


def compare_planted(first_settings, second_settings, seed=0):
    generator = np.random.default_rng(seed)
    groups = tuple(
        [make_run(f"{name}{index}", generator, **settings) for index, settings in enumerate(run_settings)]
        for name, run_settings in (("a", first_settings), ("b", second_settings))
    )
    table = StepTable([episode for group in groups for run in group for episode in run])
    return compare_behaviour(("a", "b"), groups), table


def list_differences(behaviour, *kinds):
    return [difference for difference in behaviour.differences if difference.kind in kinds]


@pytest.mark.parametrize(
    ("settings", "expected_title"),
    [
        ({"shift": 1.5}, "observation 0 "),
        ({"scale": 3}, "|observation 0| "),
        ({"right_rate": 0.9}, "action "),
    ],
)
def test_planted_difference_is_confirmed_and_its_query_selects_that_rate(settings, expected_title):
    behaviour, table = compare_planted([settings] * 5, [{}] * 5)
    [difference] = list_differences(behaviour, "state", "action")
    assert difference.title.startswith(expected_title) and difference.is_confirmed
    assert difference.title in behaviour.sentence
    for rate in (difference.first, difference.second):
        selected_count = evaluate_query(table, parse_query(rate.query)).sum()
        assert selected_count / (len(table) / 2) == pytest.approx(rate.rate)


def test_three_seeds_list_a_difference_without_confirming_it():
    behaviour, _ = compare_planted([{"shift": 2}] * 3, [{}] * 3)
    assert not list_differences(behaviour, "state")[0].is_confirmed
    assert behaviour.sentence.endswith("with so few runs it could be chance.")


def test_episode_length_alone_is_no_difference_in_states():
    lengths = ([20, 30, 40, 50, 60], [200] * 5)
    behaviour, _ = compare_planted(*([{"length": length} for length in group] for group in lengths))
    assert (behaviour.mean_lengths, behaviour.horizon) == ((40, 200), 40)
    assert list_differences(behaviour, "state", "action") == []


def test_one_run_with_most_episodes_is_no_difference():
    behaviour, _ = compare_planted([{"shift": 5, "episode_count": 100, "final": 30}, *[{}] * 4], [{}] * 5)
    assert list_differences(behaviour, "state", "action") == []
    assert {item.key: item.first.rate for item in list_differences(behaviour, "outcome")} == pytest.approx(
        {"success": 0.8, "failure": 0.2}
    )
    assert behaviour.sentence == "No difference in behaviour between a and b holds across seeds."


def test_equal_failure_rates_are_told_apart_by_kind():
    behaviour, table = compare_planted([{"final": 9, "length": 4}] * 4, [{"final": -9, "length": 4}] * 4)
    endings = {item.title: item for item in list_differences(behaviour, "ending")}
    left, right = (endings[f"failure with observation 0 at {value}"] for value in (-9, 9))
    assert (left.first.rate, left.second.rate, right.first.rate, right.second.rate) == (0, 1, 1, 0)
    assert left.is_confirmed and left.first.query is None
    assert evaluate_query(table, parse_query(right.first.query)).tolist() == [True] * 64 + [False] * 64


def test_query_of_many_episodes_stays_within_the_length_limit():
    behaviour, table = compare_planted(
        [{"final": 9, "length": 2, "episode_count": 150}] * 2, [{"length": 2}] * 2
    )
    mask = evaluate_query(table, parse_query(list_differences(behaviour, "ending")[0].first.query))
    assert {table.locate_row(row)[0].agent.id for row in np.flatnonzero(mask)} == {"a0", "a1"}


def test_findings_are_compared():
    def make_group(name, period):
        episode = make_episode("failure", 300, columns={"action": np.arange(300) // period % 2})
        return [make_agent(f"{name}{index}", [episode] * 3, run=f"{name}{index}") for index in range(4)]

    stuck, varied = make_group("a", 1000), make_group("b", 5)
    groups = tuple([episodes for _, episodes in group] for group in (stuck, varied))
    behaviour = compare_behaviour(("a", "b"), groups, compute_findings(*stuck, *varied))
    collapse = next(item for item in list_differences(behaviour, "finding") if item.key == "collapsed")
    assert (collapse.first.rate, collapse.second.rate, collapse.is_confirmed) == (1, 0, True)


def test_identical_groups_rarely_have_a_confirmed_difference():
    results = (compare_planted([{}] * 5, [{}] * 5, seed)[0] for seed in range(40))
    assert sum(any(item.is_confirmed for item in result.differences) for result in results) <= 2


@pytest.mark.parametrize("run_count", [5, 8])
def test_adjusted_p_values_limit_the_rate_of_any_false_positive(run_count):
    samples = np.random.default_rng(0).random((150, 20, 2 * run_count))
    assert (
        0.01 < np.mean([compute_adjusted_p_values(rates, run_count).min() < 0.05 for rates in samples]) < 0.09
    )
