"""Measures of state importance, each computed from one recorded signal."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import ACTION_MASK, PREFERENCES, PROBABILITIES, Q_VALUES, VALUE

STATE_CHANGE = "state_change"

Signals = Mapping[str, Array]
"""The arrays of one episode by name, each with one row per step."""


@dataclass(frozen=True)
class ImportanceMeasure:
    label: str
    description: str
    required_signal: str
    compute: Callable[[Signals], Array]


def compute_q_gap(signals: Signals) -> Array:
    """Return the highest Q-value minus the second highest, or 0 if there is only one action."""
    sorted_values = np.sort(signals[Q_VALUES], axis=1)
    return np.asarray(sorted_values[:, -1] - sorted_values[:, -min(2, sorted_values.shape[1])])


def _get_valid_mask(scores: Array, signals: Signals) -> Array | bool:
    """Return the action mask, or True if none applies. A masked action's zero probability is not learnt."""
    mask = signals.get(ACTION_MASK)
    return mask if mask is not None and mask.shape == scores.shape else True


def _compute_valid_range(scores: Array, signals: Signals) -> Array:
    lowest = scores.min(axis=1, where=_get_valid_mask(scores, signals), initial=np.inf)
    return np.asarray(scores.max(axis=1) - lowest)


def _compute_logits(signals: Signals) -> Array:
    return np.asarray(np.log(signals[PROBABILITIES].clip(np.finfo(np.float32).tiny)))


def _compute_logit_above_mean(signals: Signals) -> Array:
    logits = _compute_logits(signals)
    return np.asarray(logits.max(axis=1) - logits.mean(axis=1, where=_get_valid_mask(logits, signals)))


def _compute_forward_change(values: Array) -> Array:
    """Return |values[t + 1] − values[t]|, with 0 for the last step."""
    # The difference of two infinite values is NaN, and such a step is never selected.
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(np.diff(values, append=values[-1:])))


# An agent's default measure is the first one whose signal it has.
MEASURES = {
    "q-range": ImportanceMeasure(
        "Q-value range",
        "The highest Q-value minus the lowest: the cost of the worst action.",
        Q_VALUES,
        lambda signals: np.ptp(signals[Q_VALUES], axis=1),
    ),
    "q-gap": ImportanceMeasure(
        "Q-value gap",
        "The highest Q-value minus the second highest: the action gap.",
        Q_VALUES,
        compute_q_gap,
    ),
    "q-mean": ImportanceMeasure(
        "Q-value above the mean",
        "The highest Q-value minus the mean: the expected cost of a random action.",
        Q_VALUES,
        lambda signals: signals[Q_VALUES].max(axis=1) - signals[Q_VALUES].mean(axis=1),
    ),
    "preference-range": ImportanceMeasure(
        "Preference range",
        "The highest action preference minus the lowest. It is learnt from feedback, not from returns.",
        PREFERENCES,
        lambda signals: np.ptp(signals[PREFERENCES], axis=1),
    ),
    # This precedes the two ranges, which saturate in floating point too often for a trained policy.
    "logit-mean": ImportanceMeasure(
        "Logit above the mean",
        "The highest logit minus the mean. It measures confidence, not the effect on the return.",
        PROBABILITIES,
        _compute_logit_above_mean,
    ),
    "logit-range": ImportanceMeasure(
        "Logit range",
        "The highest logit minus the lowest. It measures confidence, not the effect on the return.",
        PROBABILITIES,
        lambda signals: _compute_valid_range(_compute_logits(signals), signals),
    ),
    "probability-range": ImportanceMeasure(
        "Probability range",
        "The highest probability minus the lowest. It measures confidence, not the effect on the return.",
        PROBABILITIES,
        lambda signals: _compute_valid_range(signals[PROBABILITIES], signals),
    ),
    "value-change": ImportanceMeasure(
        "Value change",
        "The absolute change of the value estimate at this step, whether or not the action caused it.",
        VALUE,
        lambda signals: _compute_forward_change(signals[VALUE]),
    ),
    "reward-change": ImportanceMeasure(
        "Reward change",
        "The absolute change of the reward since the previous step. It does not compare actions.",
        "reward",
        lambda signals: _compute_forward_change(signals["reward"][::-1])[::-1],
    ),
    "state-change": ImportanceMeasure(
        "State change",
        "The distance from this state to the next. It does not compare actions.",
        STATE_CHANGE,
        lambda signals: signals[STATE_CHANGE],
    ),
}
