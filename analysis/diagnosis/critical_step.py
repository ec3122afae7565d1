"""The order in which the search for a critical step tests steps, and the actions that it tests."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.spaces import ActionSpec

COARSE_STEP_COUNT = 12
# The ratio between the strides of two successive passes.
REFINEMENT_FACTOR = 3
MAX_DISCRETE_ACTIONS = 32
MAX_VECTOR_ACTIONS = 18
ACTION_DECIMALS = 4

StepTest = Callable[[Sequence[int]], Iterable[bool]]
"""Lazily yields, for each of some steps, whether an intervention at it avoids the failure."""


def search_last_rescue(
    steps: range, test_steps: StepTest, pass_size: int, start_pass: Callable[[int], None]
) -> int | None:
    """Return the last of `steps` at which a rescue was found, or None.

    Rescue is not monotone in time, so an unrescued step excludes no later one. A coarse pass tests the whole
    range. Passes with smaller strides then test the steps after the last rescue, from the end.

    Args:
        pass_size: The maximum number of steps in a refining pass. Of more candidates, it tests those nearest
            to the failure and those nearest to the last rescue.
        start_pass: Called with the stride of each pass.
    """
    stride = math.ceil(len(steps) / COARSE_STEP_COUNT)
    start_pass(stride)
    coarse_steps = sorted({*steps[::-stride], steps[0]}, reverse=True)
    is_rescued = dict(zip(coarse_steps, test_steps(coarse_steps), strict=True))
    last_rescue = next((t for t in coarse_steps if is_rescued[t]), None)
    has_improved = False
    while stride > 1 or has_improved:
        stride, has_improved = math.ceil(stride / REFINEMENT_FACTOR), False
        start_pass(stride)
        candidates = [
            t for t in steps[::-stride] if t not in is_rescued and (last_rescue is None or t > last_rescue)
        ]
        if len(candidates) > pass_size:
            tail_size = 0 if last_rescue is None else pass_size // 2
            del candidates[pass_size - tail_size : len(candidates) - tail_size]
        for t, has_rescue in zip(candidates, test_steps(candidates), strict=True):
            is_rescued[t] = has_rescue
            if has_rescue:
                last_rescue, has_improved = t, True
                break
    return last_rescue


def list_candidate_actions(spec: ActionSpec, recorded_actions: Array, t: int, mask: Array | None) -> Array:
    """Return the actions to test at step `t`, one per row.

    Args:
        recorded_actions: The episode's actions.
        mask: The action mask at step `t`, if the agent uses one.
    """
    if spec.kind == "discrete":
        indices = np.arange(len(spec.names)) if mask is None else np.flatnonzero(mask)
        return _subsample_rows(indices + spec.start, MAX_DISCRETE_ACTIONS)
    recorded_actions = recorded_actions.reshape(len(recorded_actions), -1).astype(np.float64)
    current_action, extra_actions = recorded_actions[t], []
    if spec.kind == "continuous":
        # An unbounded dimension is tested up to twice its largest recorded magnitude.
        extent = np.maximum(2 * np.abs(recorded_actions).max(axis=0), 1).round(ACTION_DECIMALS)
        low = np.where(np.isfinite(spec.low), spec.low, np.minimum(spec.high, 0) - extent)
        high = np.where(np.isfinite(spec.high), spec.high, np.maximum(spec.low, 0) + extent)
        level_count = {1: 5, 2: 3}.get(len(low), 2)
        levels = [*np.linspace(low, high, level_count).T]
        current_action = current_action.round(ACTION_DECIMALS).clip(low, high)
        extra_actions = [(low + high) / 2]
    else:
        levels = [np.arange(count) for count in spec.categories or [2] * len(spec.names)]
        if mask is not None:
            masks = np.split(mask, np.cumsum([*map(len, levels)])[:-1])
            levels = [np.flatnonzero(dimension_mask) for dimension_mask in masks]
    if math.prod(map(len, levels)) <= MAX_VECTOR_ACTIONS:
        actions = np.array([*product(*levels)])
    else:
        actions = np.array(
            [
                np.where(np.arange(len(levels)) == dimension, value, current_action)
                for dimension, values in enumerate(levels)
                for value in values
            ]
        )
    actions = _subsample_rows(np.unique(actions, axis=0), MAX_VECTOR_ACTIONS)
    return np.unique(np.vstack([actions, *extra_actions]), axis=0)


def _subsample_rows(rows: Array, max_count: int) -> Array:
    subsample: Array = rows[np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round().astype(int)]
    return subsample
