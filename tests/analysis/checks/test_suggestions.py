import pytest

from rlvisitor.analysis.checks.suggestions import find_midpoint, suggest_fields
from rlvisitor.analysis.diagnosis.finding import Cause, Finding
from tests.support.judged_agents import compute_findings, make_agent, make_episode


def make_cause(kind, name, **measurements):
    texts = dict.fromkeys(("title", "episode", "sentence", "evidence", "advice"), "")
    cause = Cause(name=name, measurements=measurements)
    fields = {"agent": "a", "condition": "deterministic", "start": 0, "end": 0, "severity": 1, "steps": {}}
    return Finding(kind=kind, cause=cause, **texts, **fields)


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(0, 0.1234, 0.06), (41.8, 500, 270), (-1001, -1000, -1000.5), (0, 0, 0)]
)
def test_midpoint_is_round(first, second, expected):
    assert find_midpoint(first, second) == expected


@pytest.mark.parametrize(
    ("finding", "expected"),
    [
        (
            make_cause("perturbation-sensitivity", "action-delay", strength=2, success_change=-0.8),
            {"perturbation": "action-delay", "strength": 2, "metric": "success_rate", "min": 0.6},
        ),
        (
            make_cause("start-state-failure", "x", failure_rate=0.06),
            {"metric": "success_rate", "min": 0.98, "episodes": 200},
        ),
        (
            make_cause("reward-hacking", "reward_a", term_return=30),
            {"term": "reward_a", "max": 15},
        ),
        (
            make_cause("protocol-sensitivity", "deterministic", baseline_return=50, **{"return": 150}),
            {"metric": "mean_return", "min": 100},
        ),
        (make_cause("representation-collapse", "layer"), {"metric": "mean_return", "min": 75}),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_cause_gets_a_threshold_between_the_fault_and_its_absence(finding, expected):
    outcome = "failure" if finding.kind == "start-state-failure" else "success"
    agent, _ = make_agent("a", [make_episode(), make_episode(outcome)])
    fields = suggest_fields(finding, agent, None, has_lives=False)
    assert {key: value for key, value in fields.items() if value is not None} == expected


def test_outlier_becomes_a_lower_bound_on_each_return():
    agent, steps = make_agent("a", [*[make_episode()] * 9, make_episode("failure", 10)])
    [finding] = [item for item in compute_findings((agent, steps)) if item.kind == "outlier"]
    assert suggest_fields(finding, agent, None, has_lives=False) == {
        "metric": "episode_fraction",
        "query": "steps_to_end == 0 and cumulative_reward < 30",
        "max": 0,
    }
