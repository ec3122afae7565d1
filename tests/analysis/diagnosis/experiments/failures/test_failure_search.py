import numpy as np
import pytest

from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.success.outcome import Judgement
from rlvisitor.analysis.diagnosis.experiments.failures.confirmation import (
    FailureCount,
    RuleTest,
    evaluate_rule,
)
from rlvisitor.analysis.diagnosis.experiments.failures.criterion import find_low_return_threshold
from rlvisitor.analysis.diagnosis.experiments.failures.endings import group_endings
from rlvisitor.analysis.diagnosis.experiments.failures.features import FeatureSpace
from rlvisitor.analysis.diagnosis.experiments.failures.guidance import rank_start_states
from rlvisitor.analysis.diagnosis.experiments.failures.rules import find_start_rule, round_threshold
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Trial
from tests.support.judged_episodes import make_info

SPACE = FeatureSpace([ObservationPart(kind="vector", shape=(3,), names=("x", "y", "pole angle"))])
INFO = make_info([1, 1, 1, 1, 1, -5])


def create_trials(starts, later_states=None, first_metrics=None):
    """Return a trial for each row of `starts`. Its second and final states are those of `later_states`."""
    later_states = starts if later_states is None else later_states
    return [
        Trial(INFO, np.array([start, later]), later, metrics, {}, {}, ())
        for start, later, metrics in zip(
            starts, later_states, first_metrics or [{}] * len(starts), strict=True
        )
    ]


def sample_starts(count=300, feature_count=3):
    return np.random.default_rng(0).uniform(-1, 1, (count, feature_count))


@pytest.mark.parametrize(
    ("label_failures", "expected_key", "expected_expressions"),
    [
        (lambda x, y, angle: y < -0.5, "obs_y", {"obs_y"}),
        (lambda x, y, angle: abs(angle) > 0.7, "obs_pole angle", {"abs(`obs_pole angle`)"}),
        (lambda x, y, angle: (x > 0.2) & (x < 0.5), "obs_x", {"obs_x"}),
        (lambda x, y, angle: (x < -0.9) | (x > 0.4), "obs_x", {"obs_x"}),
        (lambda x, y, angle: (x > 0.4) & (y < 0.4), "obs_x", {"obs_x", "obs_y"}),
        (lambda x, y, angle: (x > 0.8) | (y < -0.5), "obs_y", {"obs_x", "obs_y"}),
    ],
)
def test_recovers_planted_rule_despite_label_noise(label_failures, expected_key, expected_expressions):
    starts = sample_starts()
    trials, is_failure = create_trials(starts), label_failures(*starts.T)
    rule = find_start_rule(SPACE, trials, is_failure ^ (np.random.default_rng(1).random(len(starts)) < 0.03))
    assert rule.primary_key == expected_key
    assert {condition.feature.expression for condition in rule.conditions} == expected_expressions
    assert (rule.select_trials(SPACE, trials) == is_failure).mean() > 0.97
    assert {*parse_query(rule.query).columns} == {"t", *rule.keys}


def test_finds_distance_to_goal():
    space = FeatureSpace(
        [ObservationPart(key=key, kind="vector", shape=(2,)) for key in ("goal", "position")]
    )
    starts = sample_starts(feature_count=4)
    rule = find_start_rule(space, create_trials(starts), np.hypot(*(starts[:, :2] - starts[:, 2:]).T) > 1.3)
    assert rule.text.startswith(
        "sqrt((`obs_goal 0` - `obs_position 0`) ** 2 + (`obs_goal 1` - `obs_position 1`) ** 2) > "
    )
    assert rule.conditions[0].low == pytest.approx(1.3, abs=0.02)


def test_prefers_feature_with_larger_relative_spread_among_collinear_ones():
    starts = sample_starts()
    starts[:, 0] = starts[:, 1] / 50
    trials = create_trials(starts, later_states=sample_starts())
    assert find_start_rule(SPACE, trials, starts[:, 1] > 0.4).primary_key == "obs_y"


def test_rewards_and_outcomes_are_not_start_features():
    keys = ("info_wind", "info_reward_progress", "info_is_success", "info_crashed", "life_lost")
    trials = create_trials(np.zeros((4, 3)), first_metrics=[dict.fromkeys(keys, index) for index in range(4)])
    assert [feature.keys for feature in SPACE.list_column_features(trials)] == [("info_wind",)]


def test_missing_values_match_no_rule():
    starts = sample_starts()
    starts[:20], starts[20:30] = np.nan, np.inf
    trials, is_failure = create_trials(starts), np.isfinite(starts[:, 0]) & (starts[:, 0] > 0.4)
    rule = find_start_rule(SPACE, trials, is_failure)
    np.testing.assert_array_equal(rule.select_trials(SPACE, trials), is_failure)


def test_false_positive_rate_is_below_significance_level():
    rng = np.random.default_rng(0)
    tests = [evaluate_rule(rng.random(40) < 0.3, rng.random(40) < 0.3) for _ in range(900)]
    # Three tests make one experiment.
    assert np.mean([test.is_significant for test in tests]) <= CAUSE_SIGNIFICANCE_LEVEL / 3
    assert evaluate_rule(np.arange(40) < 10, np.arange(40) < 9).is_significant
    assert not evaluate_rule(np.arange(40) < 10, np.arange(40) > 9).is_significant


@pytest.mark.parametrize(
    ("inside_count", "outside_rate", "coverage", "expected"),
    [
        (95, 0.02, 0.3, True),
        (95, 0, 0.02, True),
        (55, 0.02, 0.4, True),
        pytest.param(78, 0.24, 0.5, False, id="undertrained"),
        pytest.param(15, 0, 0.1, False, id="barely predictable"),
        pytest.param(93, 0.21, 0.24, True, id="beside other failures"),
        pytest.param(85, 0, 0.007, False, id="negligible"),
        pytest.param(100, 0, 0.95, False, id="nearly always"),
    ],
)
def test_cause_needs_large_effect(inside_count, outside_rate, coverage, expected):
    outside = FailureCount(round(100 * outside_rate), 100)
    assert RuleTest(FailureCount(inside_count, 100), outside, coverage, outside_rate, 0).is_strong == expected


def test_only_separate_low_mode_has_threshold():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 3, 100)
    assert -90 < find_low_return_threshold(np.where(np.arange(100) < 3, -100, 0) + noise) < -10
    assert find_low_return_threshold(rng.uniform(-300, 0, 100)) is None
    # As in Pendulum, where each further swing costs about the same.
    assert find_low_return_threshold(rng.choice([0, -120, -120, -120, -240, -360], 100) + noise) is None
    assert find_low_return_threshold(np.full(100, 500.0)) is None


def test_groups_failures_by_extreme_final_feature():
    starts = sample_starts(60)
    final_states = starts.copy()
    final_states[:10, 2], final_states[10:15, 0] = 3, -4
    trials = [
        trial._replace(final_state=state)
        for trial, state in zip(create_trials(starts), final_states, strict=True)
    ]
    is_failure = np.arange(60) < 15
    judgements = [Judgement("failure" if value else "success", "info") for value in is_failure]
    groups = group_endings(Sample(None, trials, judgements), is_failure, ("x", "y", "pole angle"))
    assert [group.describe() for group in groups] == [
        "10 failures after 6 steps, with pole angle at 3 and a final reward of -5",
        "5 failures after 6 steps, with x at -4 and a final reward of -5",
    ]


def test_extreme_start_states_come_first_without_failures():
    candidates = np.column_stack([np.zeros(5), [3, 9, 2, -7, 1]])
    assert {*rank_start_states(candidates, candidates, np.zeros(5, bool))[:2]} == {1, 3}


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(0.38, 0.43, 0.4), (2, 3, 2.5), (-1, 1, 0), (880, 1100, 1000)]
)
def test_threshold_has_fewest_digits(low, high, expected):
    assert round_threshold(low, high) == expected
