from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.checks.junit import format_junit
from rlvisitor.analysis.checks.measurement import (
    UnknownValueError,
    measure_episodes,
    measure_finding,
    measure_query,
)
from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.checks.verdict import Baseline, CheckReport, CheckVerdict, apply_thresholds
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.steps import StepTable
from tests.support.judged_agents import make_agent, make_episode


def evaluate_check(episodes, baseline=None, **fields):
    agent, steps = make_agent("a", episodes)
    check, table = CheckSpec(name="c", **fields), StepTable(steps)
    if check.query:
        measurement = measure_query(check, table, parse_query(check.query))
    elif check.finding:
        measurement = measure_finding(check, table, {})
    else:
        measurement = measure_episodes(check, agent, lambda: table)
    return apply_thresholds(CheckVerdict(name="c", agent="a"), check, measurement, baseline)


def list_violations(verdict):
    return [(violation.episode, violation.steps) for violation in verdict.violations]


def test_failed_success_rate_gives_the_last_steps_of_each_unsuccessful_episode():
    episodes = [make_episode(), make_episode("failure", 30), make_episode("timeout", 5), make_episode()]
    verdict = evaluate_check(episodes, metric="success_rate", min=0.51)
    assert (verdict.value, verdict.passed) == (0.5, False)
    assert list_violations(verdict) == [("a_s1", ((10, 30),)), ("a_s2", ((0, 5),))]
    assert evaluate_check(episodes, metric="success_rate", min=0.5, max=0.5).passed
    assert evaluate_check(episodes, metric="timeout_rate", max=0.2).value == 0.25


def test_query_counts_steps_or_episodes_and_gives_the_responsible_steps():
    episodes = [make_episode(length=length) for length in (4, 6, 10)]
    verdict = evaluate_check(episodes, query="t >= 5", max=0.25)
    assert (verdict.value, verdict.passed) == (0.3, False)
    assert list_violations(verdict) == [("a_s2", ((5, 10),)), ("a_s1", ((5, 6),))]
    verdict = evaluate_check(episodes, metric="episode_fraction", query="t >= 5", min=1.0)
    assert (verdict.value, list_violations(verdict)) == (2 / 3, [("a_s0", ((0, 4),))])


def test_reward_term_is_its_mean_sum():
    columns = {"info_reward_a": np.full(10, 0.25), "info_reward_b": np.full(10, 0.75)}
    episodes = [make_episode(length=10, columns=columns)]
    assert evaluate_check(episodes, term="reward_a", max=2.0).value == 2.5
    with pytest.raises(UnknownValueError, match="Did you mean 'reward_a'"):
        evaluate_check(episodes, term="reward_aa", max=2.0)


def test_drop_equal_to_max_drop_passes_despite_rounding():
    episodes = [make_episode("success" if index < 3 else "failure") for index in range(10)]
    fields = {"metric": "success_rate", "baseline": Baseline("b", "b", 1.0)}
    assert evaluate_check(episodes, max_drop=0.7, **fields).passed
    assert evaluate_check(episodes, max_drop=0.69, **fields).passed is False


def test_missing_baseline_never_passes_but_another_threshold_can_fail():
    fields = {"metric": "mean_return", "max_drop": 1.0, "baseline": "None earlier."}
    assert evaluate_check([make_episode()], min=50.0, **fields).passed is None
    assert evaluate_check([make_episode()], min=51.0, **fields).passed is False


@pytest.mark.parametrize(
    ("episode", "fields", "message"),
    [
        (make_episode(ending=None), {"metric": "failure_rate"}, "1 of 1 episode is unknown"),
        (make_episode(ending=None), {"query": 'outcome == "failure"'}, "is unknown"),
        (make_episode(total_reward=None), {"metric": "mean_return"}, "no rewards"),
        (
            make_episode(length=2, columns={"reward": np.array([1, np.nan])}, non_finite_count=1),
            {"metric": "mean_return"},
            "NaN",
        ),
        (make_episode(), {"query": "value > 0"}, "no column 'value'"),
        (make_episode(columns={"value": np.full(50, np.nan)}), {"query": "value > 0"}, "NaN at every step"),
        (make_episode(length=200), {"finding": "biased-critic"}, "needs a critic"),
        (make_episode("capped"), {"finding": "stall"}, "uncapped"),
    ],
)
def test_missing_signal_has_no_value(episode, fields, message):
    with pytest.raises(UnknownValueError, match=message):
        evaluate_check([episode], max=1.0, **fields)


@pytest.mark.parametrize(("results", "status"), [((True,), 0), ((True, None), 2), ((None, False), 1)])
def test_exit_status(results, status):
    report = CheckReport(checks=[CheckVerdict(name="c", agent="a", passed=passed) for passed in results])
    assert (report.exit_status, bool(report)) == (status, status == 0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.one_of(st.characters(), st.sampled_from("<&\"']>\0\x1b\ud800\uffff"))))
def test_junit_is_well_formed_for_any_text(text):
    verdicts = [
        CheckVerdict(name="", agent="", passed=passed).model_copy(update={"name": text, "message": text})
        for passed in (True, False, None)
    ]
    [suite] = ElementTree.fromstring(format_junit(text, verdicts, text))
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [child.tag for case in suite for child in case] == ["system-out", "failure", "error"]
    assert suite[0].get("name") == text or not text.isprintable()
