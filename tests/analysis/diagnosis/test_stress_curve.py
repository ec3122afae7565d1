"""The parsing of sweeps, and the breaking point of a curve."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor import VisitorError
from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import EndingSummary, EpisodeInfo
from rlvisitor.analysis.diagnosis.stress_curve import compute_mcnemar_p_value, compute_stress_curve
from rlvisitor.analysis.diagnosis.stress_sweep import Sweep, create_sweep, parse_sweeps
from tests.support.step_tables import make_agent_spec

BASE_CONDITION = Condition(True, None, {})


def compute_curve(name, returns_by_strength):
    """Compute the curve of episodes that succeed if their return is at least 50."""
    sweep, episodes = create_sweep(name, [*returns_by_strength]), []
    for strength, returns in returns_by_strength.items():
        condition = sweep.get_condition(BASE_CONDITION, strength)
        episodes += [
            EpisodeInfo(
                id=f"a_s{seed}-{strength}",
                agent="a",
                seed=seed,
                greedy=True,
                length=10,
                total_reward=total_reward,
                rewarded_steps=1,
                terminated=True,
                truncated=False,
                env_args=condition.env_args or None,
                perturbation=condition.perturbation,
                ending=EndingSummary(0, 0, 0, bool(total_reward >= 50)),
            )
            for seed, total_reward in enumerate(returns)
        ]
    agent = AgentEntry("a", make_agent_spec(), 0.0, AgentNotes(), tuple(episodes))
    return compute_stress_curve(agent, sweep, BASE_CONDITION, 20, {})


def make_returns(failure_count):
    return [0.0] * failure_count + [100.0] * (20 - failure_count)


def test_breaking_point_is_mildest_significant_strength_on_each_side():
    failure_counts = {0.25: 20, 0.5: 15, 0.8: 2, 1: 0, 1.5: 3, 2: 12}
    curve = compute_curve("mass-scale", {key: make_returns(count) for key, count in failure_counts.items()})
    assert curve.breaking_points == (0.5, 2)
    assert curve.sentence == (
        "Breaks at 0.5: success falls from 100% to 25%. Breaks at 2: success falls from 100% to 40%."
    )
    # Holm's factor is at most the number of tests: 5 strengths and 2 metrics.
    assert 2**-12 < curve.points[-1].p_value <= 10 * 2**-12
    assert compute_mcnemar_p_value(5, 1) == 7 / 64


def test_insignificant_drop_or_few_episodes_establish_nothing():
    curve = compute_curve("action-delay", {0: make_returns(0), 2: make_returns(3)})
    assert (curve.breaking_points, curve.sentence) == (
        (),
        "The breaking point is not established: "
        "at worst, at 2, success falls from 100% to 85% in 20 episodes.",
    )
    assert "4 episodes per strength" in compute_curve("action-delay", {0: [100.0] * 4, 2: [0.0] * 4}).sentence


def test_return_breaks_only_if_drop_is_large_and_rewards_are_comparable():
    returns = np.linspace(99, 101, 20)
    curve = compute_curve("action-delay", {0: returns, 1: returns - 5, 2: returns - 45})
    assert curve.sentence == "Breaks at 2: return falls from 100 to 55."
    assert compute_curve("env.gravity", {9: returns, 12: returns - 45}).breaking_points == (12,)
    assert compute_curve("env.ctrl_cost_weight", {0: returns, 1: returns - 45}).breaking_points == ()


def test_argument_without_effect_is_reported():
    returns, note = np.linspace(99, 101, 20), "so env.wind_power may have no effect."
    assert compute_curve("env.wind_power", {0: returns, 20: returns}).sentence.endswith(note)
    for returns_by_strength in ({0: returns, 20: returns[::-1]}, {0: [500.0] * 20, 20: [500.0] * 20}):
        assert note not in compute_curve("env.wind_power", returns_by_strength).sentence


def test_false_breaking_points_are_rare():
    rng = np.random.default_rng(0)
    curves = (
        compute_curve("action-delay", {delay: rng.normal(60, 30, 20) for delay in range(5)})
        for _ in range(60)
    )
    assert sum(bool(curve.breaking_points) for curve in curves) <= 3


def test_sweeps_are_parsed_merged_and_stored():
    sweeps = parse_sweeps(["action-delay=0, 2,2.0", "env.z=(0.7, 9),None,8x8", "action-delay=5", "a.b:C=0.5"])
    assert [(sweep.name, sweep.strengths) for sweep in sweeps] == [
        ("action-delay", [0, 2, 5]),
        ("env.z", [(0.7, 9), None, "8x8"]),
        ("a.b.C", [0.5]),
    ]
    assert [Sweep.model_validate_json(sweep.model_dump_json()) for sweep in sweeps] == [*sweeps]
    sweeps = parse_sweeps({"action-noise": np.array([0, 0.5]), "action-repeat": None, "env.g": 5})
    assert [sweep.strengths for sweep in sweeps] == [[0, 0.5], [0, 1, 3, 7], [5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action_delay=1", "Choose from: observation-noise"),
        ("action-delay=1.5", "an integer from 0 to 1000, got 1.5"),
        ("action-delay=x", "finite number, got 'x'"),
        ("action-delay=", "needs 1 to 50 strengths"),
        ("mass-scale=0", "from 0.001"),
        ("env.g", "needs 1 to 50 strengths"),
        ("env.=1", "neither an environment argument"),
    ],
)
def test_invalid_sweep_names_its_cause(text, message):
    with pytest.raises(VisitorError, match=message):
        parse_sweeps(text)


@given(st.sampled_from(["", "action-delay=", "env.g=", "a.B="]), st.text("01.e,-=(){}[]'x ", max_size=12))
def test_any_text_parses_or_raises_visitor_error(prefix, text):
    with suppress(VisitorError):
        for sweep in parse_sweeps(prefix + text):
            assert sweep.list_conditions(BASE_CONDITION)
