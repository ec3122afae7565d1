from dataclasses import replace

import pytest

from benchmarks.causes.scoring import CaseResult
from benchmarks.causes.summary import list_totals

CASE = CaseResult("case", "development", "trained", "reward-hacking", ("reward_progress",))
CONTROL = CaseResult("control", "development", "trained", None)
CORRECT = {"kind": "reward-hacking", "cause": {"name": "reward_progress", "first_checkpoint": "b"}}
WRONG_NAME = {"kind": "reward-hacking", "cause": {"name": "reward_alive"}}
WRONG_KIND = {"kind": "start-state-failure", "cause": {"name": "reward_progress"}}
WITHOUT_CAUSE = {"kind": "stall"}
CRITICAL_STEP_CASE = replace(CASE, kind="critical-step", critical_step=7)


def add_findings(result, *findings):
    return replace(result, output={"findings": [*findings]})


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (add_findings(CASE, CORRECT, WRONG_KIND), "hit"),
        (add_findings(CASE, WRONG_KIND, CORRECT), "miss"),
        (add_findings(CASE, WITHOUT_CAUSE, CORRECT), "miss"),
        (add_findings(CASE, WRONG_NAME), "miss"),
        (add_findings(CASE), "miss"),
        (replace(CASE, command_error="exit status 1"), "miss"),
        (replace(add_findings(CASE, CORRECT), verification_error="no effect"), "error"),
        (add_findings(CONTROL, WITHOUT_CAUSE), "no cause"),
        (add_findings(CONTROL, WITHOUT_CAUSE, CORRECT), "false cause"),
        (replace(CONTROL, command_error="exit status 1"), "failed"),
        (replace(CRITICAL_STEP_CASE, output={"t": 7}), "hit"),
        (replace(CRITICAL_STEP_CASE, output={"t": 6}), "miss"),
    ],
)
def test_verdict(result, expected):
    assert result.verdict == expected


def test_totals_exclude_unverified_cases_and_failed_controls():
    hit = replace(add_findings(CASE, CORRECT), step_by_agent={"a": 100, "b": 200})
    results = [
        hit,
        replace(hit, onset_steps=(200, 300)),
        replace(hit, onset_steps=(100,)),
        add_findings(CASE, WRONG_NAME),
        replace(CASE, verification_error="no effect"),
        add_findings(CONTROL),
        add_findings(CONTROL, CORRECT),
        replace(CONTROL, command_error="exit status 1"),
    ]
    assert list_totals(results) == [
        "Correct cause first: 3 of 4 (75%)",
        "Correct first checkpoint: 1 of 2 hits with an onset",
        "Controls with a false cause: 1 of 2",
        "Not verified: case: no effect",
        "Command failed: control: exit status 1",
    ]


def test_first_result_excludes_untested_experiments():
    times = {"untested": 1, "passed": 5, "found": 9}
    experiments = [{"status": status, "seconds": seconds} for status, seconds in times.items()]
    result = replace(CASE, output={"experiments": experiments})
    assert (result.first_result_seconds, result.first_cause_seconds) == (5, 9)
