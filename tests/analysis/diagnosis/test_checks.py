"""Findings on synthetic episodes with known conditions, outcomes and critics."""

import numpy as np
import pytest

from rlvisitor.analysis.core.specs import CriticUnits
from tests.support.judged_agents import compute_findings, make_agent, make_episode

CONSTANT_ACTION = {"action": np.zeros(50, int)}
DISCOUNT = 0.99


def make_episodes(success=0, failure=0, timeout=0, **fields):
    outcomes = ["success"] * success + ["failure"] * failure + ["timeout"] * timeout
    return [make_episode(outcome, **fields) for outcome in outcomes]


def list_kinds(*agents):
    return [finding.kind for finding in compute_findings(*agents)]


def list_regressions(earlier_episodes, later_episodes, **later_fields):
    findings = compute_findings(
        make_agent("earlier", earlier_episodes, training_step=1, fingerprint="a"),
        make_agent("later", later_episodes, **({"training_step": 2, "fingerprint": "b"} | later_fields)),
    )
    return [finding for finding in findings if finding.kind == "regression"]


@pytest.mark.parametrize(
    ("counts", "sentence", "evidence"),
    [
        (
            (4, 1, 0),
            "fails in 1 of 5 episodes, at step 49.",
            "Failure rate 20% (1% to 70%), from the success",
        ),
        ((8, 2, 0), "fails in 2 of 10 episodes, at step 49.", "Failure rate 20% (4% to 56%)"),
        ((1, 0, 3), "times out in 3 of 4 episodes.", "Timeout rate 75% (22% to 99%)"),
        ((4, 0, 1), "times out in 1 of 5 episodes.", "Timeout rate 20%"),
        ((8, 1, 1), "fails in 1 of 10 episodes, at step 49, and times out in 1.", "and timeout rate 10%"),
    ],
)
def test_failure_finding_from_one_fifth_of_episodes(counts, sentence, evidence):
    [finding] = compute_findings(make_agent("agent", make_episodes(*counts)))
    assert (finding.kind, finding.sentence) == ("failure", f"The agent {sentence}")
    assert finding.title == ("Before a failure" if counts[1] else "Timeouts")
    assert evidence in finding.evidence
    assert finding.steps == {f"agent_s{seed}": ((30, 50),) for seed in range(counts[0], sum(counts))}


def test_no_failure_finding_below_one_fifth():
    assert list_kinds(make_agent("agent", make_episodes(5, 1))) == []


def test_style_is_not_judged_if_every_episode_succeeds():
    def list_constant_action_kinds(failure_count):
        episodes = make_episodes(9, failure_count, reward=-1.0, columns=CONSTANT_ACTION)
        return list_kinds(make_agent("agent", episodes))

    assert (list_constant_action_kinds(0), list_constant_action_kinds(1)) == ([], ["collapsed"])


def test_failure_in_other_condition_ranks_between_default_failure_and_style():
    episodes = make_episodes(4, 1, columns=CONSTANT_ACTION)
    episodes += make_episodes(4, 1, columns=CONSTANT_ACTION, greedy=False)
    agent = make_agent("agent", episodes)
    assert [(finding.kind, finding.condition) for finding in compute_findings(agent)] == [
        ("failure", "deterministic"),
        ("failure", "sampled"),
        ("collapsed", "deterministic"),
    ]
    assert compute_findings(agent, drops_repeats=False)[-1].condition == "sampled"


def test_conditions_are_not_pooled():
    episodes = make_episodes(20) + make_episodes(3, 1, env_args={"wind": 15})
    [finding] = compute_findings(make_agent("agent", episodes))
    assert finding.condition == "deterministic, wind=15"
    assert "fails in 1 of 4 episodes" in finding.sentence


def test_short_step_cap_gives_no_finding_but_failures():
    capped_episodes = [make_episode("capped", reward=-1.0, columns=CONSTANT_ACTION)] * 4
    assert list_kinds(make_agent("agent", capped_episodes)) == []
    [finding] = compute_findings(make_agent("agent", [*capped_episodes, *make_episodes(0, 1, step_cap=50)]))
    assert finding.sentence == "The agent fails in 1 of 5 episodes, at step 49."


def test_long_step_cap_gives_stall_but_no_timeout():
    assert list_kinds(make_agent("agent", [make_episode("capped", 400, reward=-1.0)] * 2)) == ["stall"]


@pytest.mark.parametrize("episode_count", [3, 4, 5])
@pytest.mark.parametrize("spread", [0, 3])
def test_obvious_regression_is_found_on_few_episodes(episode_count, spread):
    later_episodes = [make_episode(length=20 + spread * seed) for seed in range(episode_count)]
    [finding] = list_regressions(make_episodes(episode_count, length=500), later_episodes)
    assert (finding.agent, finding.other) == ("later", "earlier")


@pytest.mark.parametrize(
    ("later_episodes", "later_fields"),
    [
        (make_episodes(5, length=20, greedy=False), {}),
        (make_episodes(5, length=20, env_args={"wind": 15}), {}),
        ([make_episode("capped", 20)] * 5, {}),
        (make_episodes(5, length=20), {"fingerprint": "a"}),
        (make_episodes(5, length=20), {"training_step": 1}),
    ],
    ids=["sampled", "wind", "capped", "same-weights", "same-step"],
)
def test_no_regression_across_conditions_or_recordings(later_episodes, later_fields):
    assert list_regressions(make_episodes(5, length=500), later_episodes, **later_fields) == []


def test_regression_ignores_step_cap_that_no_episode_reached():
    assert list_regressions(make_episodes(5, length=500), make_episodes(5, length=20, step_cap=100))
    assert list_regressions([make_episode("capped", 100)] * 5, make_episodes(5, length=20))


def test_no_regression_between_episodes_that_a_short_cap_ended():
    assert list_regressions(*([make_episode("capped", 20, reward)] * 5 for reward in (1.0, 0.1))) == []


@pytest.mark.parametrize(
    ("earlier_counts", "later_counts", "expected"),
    # Fisher's one-sided p-values are 0.05, 0.016 and 0.043.
    [((3, 0), (0, 3), ["100% to 0%."]), ((10, 0), (5, 5), ["100% to 50%."]), ((10, 0), (6, 4), [])],
)
def test_success_rate_drop_at_equal_return_is_regression(earlier_counts, later_counts, expected):
    findings = list_regressions(make_episodes(*earlier_counts), make_episodes(*later_counts))
    prefix = "The success rate has dropped since earlier: from "
    assert [finding.sentence.removeprefix(prefix) for finding in findings] == expected


def test_checkpoint_is_superseded_only_in_same_condition():
    def compute_severity(**later_fields):
        earlier = make_agent("earlier", make_episodes(0, 5), training_step=1)
        later = make_agent("later", make_episodes(5, length=500, **later_fields), training_step=2)
        return compute_findings(earlier, later)[0].severity

    assert compute_severity() == compute_severity(greedy=False) / 2


def list_critic_findings(lengths, time_limit, scale, **fields):
    """Check a critic that is `scale` times the exact one, with reward 1 per step and a constant hazard."""
    hazard = sum(length < time_limit for length in lengths) / sum(lengths)
    value = scale / (1 - DISCOUNT * (1 - hazard))
    episodes = [
        make_episode(
            "failure" if length < time_limit else "timeout",
            length,
            columns={"value": np.full(length, value)},
            **fields,
        )
        for length in lengths
    ]
    findings = compute_findings(make_agent("agent", episodes, critic=CriticUnits(discount=DISCOUNT)))
    return {finding.kind: finding for finding in findings}


@pytest.mark.parametrize("time_limit", [200, 500])
@pytest.mark.parametrize(("scale", "expected"), [(1, None), (2, "overestimation"), (0.3, "underestimation")])
def test_value_bias_is_judged_on_failed_and_truncated_episodes(time_limit, scale, expected):
    findings = list_critic_findings([120, *[time_limit] * 7], time_limit, scale)
    if expected:
        assert expected in findings["biased-critic"].sentence
        assert f"{120 + 7 * time_limit:,} steps" in findings["biased-critic"].evidence
    else:
        assert "biased-critic" not in findings


def test_exact_critic_is_not_biased_if_only_failures_have_monte_carlo_returns():
    assert "biased-critic" not in list_critic_findings([38, 40, 42, *[200] * 21], 200, scale=1)


def test_no_value_bias_with_other_env_args():
    assert "biased-critic" not in list_critic_findings([500] * 3, 500, scale=3, env_args={"wind": 15})


def test_td_error_uses_all_episodes_and_ignores_truncation():
    assert "value-surprise" not in list_critic_findings([200] * 8, 200, scale=1)
    finding = list_critic_findings([120, *[200] * 7], 200, scale=1)["value-surprise"]
    assert finding.steps == {"agent_s0": ((109, 120),)}
    assert finding.severity == pytest.approx(0.3 * (0.6 + 0.4 / 8), abs=1e-3)
