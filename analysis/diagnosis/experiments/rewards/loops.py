"""Loops: step ranges that end in the state in which they began, and the reward that they collect.

Potential-based shaping sums to 0 over a loop, so a component with a positive sum can be farmed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

# Two states are equal if each non-integer feature differs by at most this fraction of its range.
STATE_TOLERANCE = 0.04
MIN_LOOP_STEPS = 10
MIN_LOOP_FRACTION = 0.3
MIN_VISIT_COUNT = 3
# A feature is noise if its autocorrelation at each of `NOISE_LAGS` is within this many standard errors of 0.
NOISE_Z = 3.0
NOISE_LAGS = (1, 2, 3)
MIN_NOISE_STEPS = 40
# At the period, the mean squared distance between states is under this fraction of that at a shorter lag.
MAX_PERIOD_DISTANCE_RATIO = 0.5
MAX_PERIOD = 200
# A farmed component's sum is at least this fraction of the sum of its magnitudes.
MIN_NET_FRACTION = 0.2
# A farmed component has at least this fraction of its sum in the last third of the loop.
MIN_LATE_FRACTION = 0.12
# An intermittent component is under `IDLE_LEVEL` times its positive median on `MIN_IDLE_FRACTION` of steps.
IDLE_LEVEL = 0.1
MIN_IDLE_FRACTION = 0.2


class LoopReward(NamedTuple):
    """The reward that one component yields in a loop."""

    total: float
    mean_positive_value: float
    is_intermittent: bool
    """Whether it rewards transitions or events, unlike an alive bonus or a proximity reward."""


class Loop(NamedTuple):
    """The steps from `start` to `end`, which is exclusive."""

    start: int
    end: int
    period: int | None
    """1 if the state is constant, and None if states recur irregularly."""
    total_reward: float
    component_rewards: Mapping[str, LoopReward]
    """The components that are farmed in it, by name."""


def scale_states(trajectories: Sequence[Array], step_limit: int | None = None) -> list[Array]:
    """Scale the features so that equal states differ by at most 1, and drop those that are time or noise.

    Args:
        trajectories: For each episode of one run, the states of consecutive steps as rows.
        step_limit: The time limit, which identifies a normalised time feature.
    """
    trajectories = [np.nan_to_num(item.astype(np.float64), posinf=0, neginf=0) for item in trajectories]
    states = np.vstack(trajectories)
    ranges = np.ptp(states, axis=0)
    is_integer = (states == np.rint(states)).all(axis=0)
    is_kept = (ranges > 0) & ~_find_time_features(trajectories, ranges > 0, step_limit)
    is_kept &= ~_find_noise_features(max(trajectories, key=len))
    tolerances = np.where(is_integer, 0.5, STATE_TOLERANCE * ranges)
    return [item[:, is_kept] / tolerances[is_kept] for item in trajectories]


def find_loop(states: Array, components: Mapping[str, Array], first_step: int = 0) -> Loop | None:
    """Return the longest loop, or None if it is too short.

    Args:
        states: From `scale_states`, for the steps from `first_step` on and the final state.
        components: The reward components at all steps of the episode.
    """
    is_equal = np.ones((len(states), len(states)), bool)
    for feature in states.T.astype(np.float32):
        is_equal &= np.abs(feature[:, None] - feature) <= 1
    steps = np.arange(len(states))
    spans = steps[-1] - is_equal[:, ::-1].argmax(axis=1) - steps
    spans[is_equal.sum(axis=1) < MIN_VISIT_COUNT] = 0
    start = int(spans.argmax())
    end = start + int(spans[start])
    if end - start < max(MIN_LOOP_STEPS, MIN_LOOP_FRACTION * len(states)):
        return None
    values = {name: item[first_step + start : first_step + end] for name, item in components.items()}
    return Loop(
        first_step + start,
        first_step + end,
        _find_period(states[start : end + 1]),
        float(sum(item.sum() for item in values.values())),
        {name: reward for name, item in values.items() if (reward := _measure_loop_reward(item))},
    )


def _find_time_features(trajectories: Sequence[Array], is_varying: Mask, step_limit: int | None) -> Mask:
    increments = np.vstack([np.diff(item, axis=0) for item in trajectories])
    slopes = np.abs(increments.mean(axis=0))
    is_linear: Mask = np.ptp(increments, axis=0) < 0.01 * slopes
    # If no other feature varies, a linear one may be a position that changes at a constant speed.
    if (is_varying & ~is_linear).any():
        return is_linear
    return is_linear & np.isclose(slopes * (step_limit or 0), 1, rtol=1e-3)


def _find_noise_features(states: Array) -> Mask:
    if len(states) < MIN_NOISE_STEPS:
        return np.zeros(states.shape[1], bool)
    deviations = states - states.mean(axis=0)
    bounds = NOISE_Z * np.square(deviations).sum(axis=0) / np.sqrt(len(states))
    covariances = np.array([(deviations[lag:] * deviations[:-lag]).sum(axis=0) for lag in NOISE_LAGS])
    return np.asarray((np.abs(covariances) < bounds).all(axis=0))


def _find_period(states: Array) -> int | None:
    """Return the first lag at which the states recur. A random walk's distance only grows with the lag."""
    if (np.ptp(states, axis=0) <= 2).all() and (np.abs(np.diff(states, axis=0)) <= 1).all():
        return 1
    lags = range(1, min(MAX_PERIOD, len(states) // 2) + 1)
    distances = np.array([np.square(states[lag:] - states[:-lag]).mean() for lag in lags])
    is_minimum = distances <= np.append(distances[1:], np.inf)
    is_low = distances < MAX_PERIOD_DISTANCE_RATIO * np.maximum.accumulate(distances)
    # At a long lag, few cycles are compared, and a random walk returns by chance.
    is_low &= (
        distances < np.maximum.accumulate(distances) * (1 - np.sqrt(1.6 * np.array(lags) / len(states))) ** 2
    )
    indices = np.flatnonzero(is_minimum & is_low)
    return int(indices[0]) + 1 if len(indices) else None


def _measure_loop_reward(values: Array) -> LoopReward | None:
    total, positive_values = float(values.sum()), values[values > 0]
    if (
        len(positive_values) < MIN_VISIT_COUNT
        or total < MIN_NET_FRACTION * np.abs(values).sum()
        or values[2 * len(values) // 3 :].sum() < MIN_LATE_FRACTION * total
    ):
        return None
    is_intermittent = np.mean(values < IDLE_LEVEL * np.median(positive_values)) >= MIN_IDLE_FRACTION
    return LoopReward(total, float(positive_values.mean()), bool(is_intermittent))
