import numpy as np
import pytest

from rlvisitor.analysis.summaries.importance import MEASURES


@pytest.mark.parametrize(("measure", "expected"), [("q-range", 8), ("q-gap", 1), ("q-mean", 3)])
def test_importance_from_q_values(measure, expected):
    assert MEASURES[measure].compute({"q_values": np.array([[5.0, 4, -3]])}).tolist() == [expected]


def test_importance_from_probabilities_values_and_rewards():
    signals = {
        "probabilities": np.array([[0.75, 0.25, 0]] * 2),
        "value": np.array([1.0, 4, 2]),
        "reward": np.array([1.0, 1, -2]),
    }
    masks = {"action_mask": np.array([[True] * 3, [True, True, False]])}
    assert MEASURES["probability-range"].compute(signals | masks).tolist() == [0.75, 0.5]
    assert MEASURES["logit-range"].compute(signals | masks)[1] == pytest.approx(np.log(3))
    assert MEASURES["logit-mean"].compute(signals | masks)[1] == pytest.approx(np.log(3) / 2)
    saturated_signals = {"probabilities": np.array([[1, 1e-9], [1, 1e-12]], np.float32)}
    assert MEASURES["logit-range"].compute(saturated_signals) == pytest.approx(np.log([1e9, 1e12]))
    assert MEASURES["value-change"].compute(signals).tolist() == [3, 2, 0]
    assert MEASURES["reward-change"].compute(signals).tolist() == [0, 0, 3]
