import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.feedback.coach import Coach
from rlvisitor.analysis.feedback.correction import build_targets, fit_correction, predict_corrected_actions
from rlvisitor.analysis.feedback.credit import UniformDelay, apply_eligibility_trace, compute_credits
from rlvisitor.analysis.feedback.linear_learner import CreditedStep, StateFeatures
from rlvisitor.analysis.feedback.simulated_trainer import SimulatedTrainer
from rlvisitor.analysis.feedback.tamer import Tamer
from rlvisitor.analysis.feedback.tamer_sarsa import TamerSarsa

STATE = StateFeatures(np.ones(1), np.zeros(2))


def test_compute_credits_quarter_second_steps():
    start_times = np.arange(5) * 0.25
    assert compute_credits(
        1.1 - start_times, 1.1 - start_times - 0.25, UniformDelay(0.2, 0.8)
    ) == pytest.approx([0, 1 / 3, 5 / 12, 1 / 4, 0])


@given(st.lists(st.floats(0.001, 2), max_size=30))
def test_compute_credits_sum_to_one(durations):
    edges = np.cumsum([0, *durations, 1])
    credits = compute_credits(edges[1:], edges[:-1], UniformDelay(0.2, 0.8))
    assert credits.min() >= 0
    assert credits.sum() == pytest.approx(1)


def test_tamer_update_regresses_credit_weighted_features():
    tamer = Tamer(1, 2, 0.2, 0)
    steps = [CreditedStep(STATE, 0, 0.75), CreditedStep(STATE, 1, 0.25)]
    tamer.weights += tamer.compute_update(1, steps)
    assert tamer.compute_preferences(STATE) == pytest.approx([0.15, 0.05])
    assert tamer.compute_update(1, steps)[0, 0] == pytest.approx(0.2 * (1 - 0.125) * 0.75)


def test_tamer_breaks_ties_at_random():
    tamer = Tamer(1, 2, 0.2, 0)
    assert 30 < sum(tamer.select_action(STATE) for _ in range(100)) < 70


@pytest.mark.parametrize(
    ("actions", "trace_decay", "episodes", "expected_probability"),
    [
        ([0], 0, [0], 0.6225),
        ([0, 1], 0.5, [0, 0], 0.4378),
        ([0, 1], 0, [0, 0], 0.3775),
        ([0, 1], 0.5, [0, 1], 0.3775),
    ],
)
def test_coach_update_follows_trace_within_episode(actions, trace_decay, episodes, expected_probability):
    coach = Coach(1, 2, 0.5, 0)
    trace = apply_eligibility_trace(np.eye(len(actions))[-1], np.array(episodes), trace_decay)
    coach.weights += coach.compute_update(
        1, [CreditedStep(STATE, *step) for step in zip(actions, trace, strict=True)]
    )
    assert coach.compute_preferences(STATE)[0] == pytest.approx(expected_probability, abs=1e-4)


@pytest.mark.parametrize(
    ("combination", "expected_q"), [("shaping", 0.1 * (2 + 3 * 0.5)), ("biasing", 0.2), ("sharing", 0.2)]
)
def test_tamer_sarsa_only_shaping_changes_reward(combination, expected_q):
    learner = TamerSarsa(1, 2, 0.2, 0, combination, 3)
    learner.weights[:] = [[0.5], [-0.5]]
    learner.on_action(STATE, 0)
    learner.on_reward(2)
    learner.on_episode_end(None)
    assert learner.sarsa.weights.ravel() == pytest.approx([expected_q, 0])
    assert learner.influence == pytest.approx(3 * 0.98)


@pytest.mark.parametrize(
    ("combination", "influence", "expected_rate"),
    [("shaping", 3, 0), ("biasing", 3, 1), ("sharing", 0.3, 0.3)],
)
def test_tamer_sarsa_feedback_override_rate(combination, influence, expected_rate):
    learner = TamerSarsa(1, 2, 0.2, 0, combination, influence)
    learner.weights[1], learner.sarsa.weights[0] = 1, 1
    assert np.mean([learner.select_action(STATE) for _ in range(2000)]) == pytest.approx(
        expected_rate, abs=0.04
    )


def test_simulated_trainer_delay_frequency_and_error_rate():
    trainer = SimulatedTrainer(lambda state, t, action: action == 1, 3, 0.25, 0.1, 0)
    actions = np.random.default_rng(0).integers(2, size=8000)
    feedback = np.array([trainer.get_feedback({}, t, action) for t, action in enumerate(actions)])[3:]
    assert (feedback != 0).mean() == pytest.approx(0.25, abs=0.02)
    assert (feedback == 1 - 2 * actions[:-3])[feedback != 0].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("feature_count", [2, 200])
def test_fit_correction_changes_only_rated_states(feature_count):
    states = np.random.default_rng(0).standard_normal((600, feature_count)).astype(np.float32)
    priors = np.tile([0, -0.5, -0.2], (600, 1))
    feature_parameters, head_weights = fit_correction(
        states[:50], build_targets(np.zeros(50, int), 3, -1, 1), states[50:], False
    )
    assert (
        predict_corrected_actions(feature_parameters, head_weights, states + 1e-4, priors).tolist()
        == [1] * 50 + [0] * 550
    )
