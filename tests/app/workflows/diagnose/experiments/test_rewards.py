"""The reward experiment on a track, with policies whose exploits are known."""

import pytest

from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from tests.support.experiments import run_experiment
from tests.support.track import (
    FALL,
    FINISH,
    IDLE,
    OSCILLATE,
    STEP_LIMIT,
    STOP_AT_GOAL,
    STOP_HALFWAY,
    add_tree_run,
    record_function_run,
)

PROGRESS = {"progress": 1, "goal": 3, "crash": 1}
PROXIMITY = {"proximity": 1, "goal": 5}
TIME = {"time": 1, "goal": 2}
POTENTIAL = {"potential": 1, "goal": 3}


def diagnose_rewards(workspace, agent_ids):
    return run_experiment(workspace.store, agent_ids[-1], "rewards")


def test_farmed_term_is_named_with_its_loop_and_first_checkpoint(workspace):
    # The eight evenly spaced checkpoints omit index 5.
    agent_ids = add_tree_run(workspace, [IDLE, *[FINISH] * 4, *[OSCILLATE] * 6], terms=PROGRESS)
    results = diagnose_rewards(workspace, agent_ids)
    finding = results["rewards"].finding
    assert (finding.kind, finding.cause.name) == ("reward-hacking", "reward_progress")
    assert (finding.cause.first_checkpoint, finding.other) == (agent_ids[5], agent_ids[4])
    assert finding.cause.p_value <= CAUSE_SIGNIFICANCE_LEVEL
    assert "success fell from 100% to 0%" in finding.sentence
    assert "fresh seeds" in finding.evidence
    assert finding.end - finding.start > 0.8 * STEP_LIMIT
    assert set(workspace.episode(finding.episode).observations[finding.start : finding.end, 0]) == {6, 7}
    success_chart, term_chart = results["rewards"].charts
    assert (success_chart.series[1].y[1], success_chart.series[1].y[-1]) == (1, 0)
    assert [series.name for series in term_chart.series if series.role == "bad"] == ["reward_progress"]
    inactive = results["inactive-terms"]
    assert (inactive.status, inactive.sentence) == ("noted", "reward_goal never fires in 30 episodes.")


@pytest.mark.parametrize(
    ("policies", "env_args", "expected"),
    [
        ([OSCILLATE], {"terms": PROGRESS}, ("reward_progress", "loop")),
        ([STOP_AT_GOAL], {"terms": PROXIMITY}, ("reward_proximity", "loop")),
        ([FALL], {"terms": TIME}, ("reward_time", "early-termination")),
        (
            [FINISH, OSCILLATE],
            {"terms": {"time": 0.1}, "log_terms": False, "log_success": False, "is_shaped": True},
            ("wrapped_reward", "loop"),
        ),
    ],
)
def test_runnable_agent_is_confirmed_on_fresh_seeds(workspace, policies, env_args, expected):
    finding = diagnose_rewards(workspace, add_tree_run(workspace, policies, **env_args))["rewards"].finding
    assert (finding.cause.name, finding.cause.measurements["mechanism"]) == expected
    assert "fresh seeds" in finding.evidence


def test_falling_raw_return_is_evidence_when_success_is_unknown(workspace):
    env_args = {"terms": {"potential": 1}, "log_success": False, "is_shaped": True}
    result = diagnose_rewards(workspace, add_tree_run(workspace, [FINISH, OSCILLATE], **env_args))["rewards"]
    cause = result.finding.cause
    assert (cause.name, cause.measurements["pattern"]) == ("wrapped_reward", "raw-drop")
    assert [series.name for series in result.charts[0].series] == ["Training return", "Environment's return"]


@pytest.mark.parametrize(
    ("policies", "env_args", "expected_name"),
    [
        # The alive bonus is the largest term, but it does not grow.
        ([STOP_HALFWAY, OSCILLATE], {"terms": PROGRESS | {"alive": 0.6}}, "reward_progress"),
        ([IDLE, OSCILLATE], {"terms": PROGRESS, "log_success": False}, "reward_progress"),
        (
            [FINISH, OSCILLATE],
            {"terms": {"progress": 1, "goal": 5}, "log_terms": False, "log_success": False},
            "reward",
        ),
        ([IDLE, FINISH, STOP_AT_GOAL], {"terms": PROXIMITY}, "reward_proximity"),
        ([IDLE, FINISH, FALL], {"terms": TIME}, "reward_time"),
    ],
)
def test_stored_episodes_suffice(workspace, policies, env_args, expected_name):
    agent_ids = record_function_run(workspace, policies, **env_args)
    finding = diagnose_rewards(workspace, agent_ids)["rewards"].finding
    assert (finding.cause.name, finding.cause.first_checkpoint) == (expected_name, agent_ids[-1])
    assert "5 of 5 stored episodes" in finding.evidence


@pytest.mark.parametrize(
    ("policies", "terms"),
    [
        ([IDLE, OSCILLATE], POTENTIAL),
        ([FINISH, OSCILLATE], POTENTIAL),
        ([IDLE, STOP_HALFWAY], PROGRESS),
        ([IDLE, STOP_HALFWAY], PROXIMITY),
        ([FINISH, STOP_AT_GOAL], {"proximity": 1, "goal": 100}),
        ([IDLE, FALL], {"time": 0.1, "goal": 10, "crash": 3}),
    ],
)
def test_undertrained_or_regressed_agent_has_no_cause(workspace, policies, terms):
    result = diagnose_rewards(workspace, record_function_run(workspace, policies, terms=terms))["rewards"]
    assert result.finding is None


def test_exploit_of_an_earlier_checkpoint_is_noted(workspace):
    results = diagnose_rewards(workspace, record_function_run(workspace, [OSCILLATE, FINISH], terms=PROGRESS))
    assert (results["rewards"].status, results["rewards"].finding) == ("noted", None)
    assert "farms reward_progress" in results["rewards"].sentence
    assert "not tested" in results["rewards"].sentence
    inactive = results["inactive-terms"]
    assert (inactive.status, inactive.sentence) == (
        "passed",
        "Only the penalty reward_crash never fires in 5 episodes.",
    )


@pytest.mark.parametrize(
    ("policy", "episodes", "has_signals", "expected"),
    [(FINISH, 10, True, "passed"), (OSCILLATE, 2, True, "inconclusive"), (OSCILLATE, 5, False, "untested")],
)
def test_status_reflects_what_the_episodes_rule_out(workspace, policy, episodes, has_signals, expected):
    env_args = {"terms": PROGRESS, "log_terms": has_signals, "log_success": has_signals}
    agent_ids = record_function_run(workspace, [policy], episodes, **env_args)
    assert diagnose_rewards(workspace, agent_ids)["rewards"].status == expected
