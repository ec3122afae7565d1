import numpy as np
import pytest

from rlvisitor.analysis.summaries.rules import build_holdout_mask, fit_rules


def test_fit_rules_finds_threshold_and_validates_on_holdout():
    rng, holdout_mask = np.random.default_rng(0), build_holdout_mask(np.repeat(np.arange(6), 500))
    columns = {"angle": rng.uniform(-1, 1, 3000), "noise": rng.random(3000), "missing": np.full(3000, np.nan)}
    actions = (columns["angle"] > 0.25).astype(int)
    low, high = fit_rules(columns, actions, holdout_mask)
    assert (low.bounds["angle"][1], low.action, high.action) == (pytest.approx(0.25, abs=0.005), 0, 1)
    assert low.step_count + high.step_count == 3000
    assert min(low.agreement, high.agreement) > 0.99
    inverted_on_holdout = actions ^ holdout_mask
    [fallback] = fit_rules(columns, inverted_on_holdout, holdout_mask)
    assert (fallback.bounds, fallback.agreement) == ({}, np.mean(inverted_on_holdout == fallback.action))


def test_fit_rules_finds_no_rule_in_few_random_actions():
    for rng in map(np.random.default_rng, range(20)):
        columns, holdout_mask = {"x": rng.random(60)}, build_holdout_mask(np.repeat(np.arange(3), 20))
        assert [rule.bounds for rule in fit_rules(columns, rng.integers(3, size=60), holdout_mask)] == [{}]
