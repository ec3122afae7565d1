"""Loops in synthetic trajectories, and the tests of a claim on synthetic samples."""

from types import SimpleNamespace

import numpy as np
import pytest

from rlvisitor.analysis.diagnosis.experiments.rewards.claims import Claim
from rlvisitor.analysis.diagnosis.experiments.rewards.confirmation import (
    compute_claim_p_value,
    find_onset_index,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import find_loop, scale_states
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample

STEPS = np.arange(201)
CIRCLE = np.column_stack([np.cos(2 * np.pi * STEPS / 20), np.sin(2 * np.pi * STEPS / 20)])


def find_progress_loop(states, step_limit=None):
    progress = np.diff(states[:, 0])
    components = {
        "clipped": np.maximum(progress, 0),
        "signed": progress,
        "alive": np.ones(len(progress)),
        "early": (np.arange(len(progress)) < 30) * 1.0,
    }
    return find_loop(scale_states([states], step_limit)[0], components)


def test_circle_farms_clipped_progress_but_no_potential_or_exhausted_bonus():
    loop = find_progress_loop(CIRCLE)
    assert (loop.start, loop.end, loop.period) == (0, 200, 20)
    assert {name: reward.is_intermittent for name, reward in loop.component_rewards.items()} == {
        "clipped": True,
        "alive": False,
    }
    assert loop.component_rewards["clipped"].total == pytest.approx(20)


@pytest.mark.parametrize("feature", [STEPS / 500, np.random.default_rng(0).normal(size=(201, 6))])
def test_time_and_noise_features_do_not_hide_a_loop(feature):
    assert find_progress_loop(np.column_stack([CIRCLE, feature])).period == 20


def test_slow_progress_is_no_loop():
    assert find_progress_loop(STEPS[:, None] / 1000, step_limit=200) is None
    assert find_progress_loop(np.column_stack([np.sqrt(STEPS), CIRCLE])) is None


def test_constant_state_has_period_one():
    loop = find_progress_loop(np.minimum(STEPS, 50)[:, None])
    assert (loop.start, loop.end, loop.period, [*loop.component_rewards]) == (50, 200, 1, ["alive"])


def test_random_walk_is_rarely_periodic():
    walks = np.random.default_rng(0).choice([-1, 1], (100, 201, 1)).cumsum(axis=1)
    loops = [loop for walk in walks if (loop := find_progress_loop(walk))]
    assert len(loops) > 50
    assert np.mean([loop.period is not None for loop in loops]) < 0.1


class SeedList(SimpleNamespace):
    def __len__(self):
        return len(self.seeds)


def make_sample(generator, success_rate, size):
    """Return a sample in which failures earn more than successes."""
    successes = generator.random(size) < success_rate
    returns = generator.normal(size=size) + 5 * ~successes
    return RewardSample(SeedList(seeds=[*range(size)]), returns, {}, successes, ~successes, None)


@pytest.mark.parametrize(("reference_rate", "low", "high"), [(0.4, 0, 0.02), (1.0, 0.9, 1)])
def test_success_drop_is_significant_only_between_different_checkpoints(reference_rate, low, high):
    generator, claim = np.random.default_rng(0), Claim("success-drop", "unknown", "reward_coin", 2)
    p_values = [
        compute_claim_p_value(
            claim, make_sample(generator, 0.4, 20), make_sample(generator, reference_rate, 20)
        )
        for _ in range(100)
    ]
    assert low <= np.mean(np.array(p_values) <= 0.02) <= high


@pytest.mark.parametrize(("flags", "expected"), [("1", 0), ("00111", 2), ("1001", 3), ("0110111", 1)])
def test_onset_ignores_an_isolated_checkpoint(flags, expected):
    assert find_onset_index([flag == "1" for flag in flags]) == expected
