"""Effect sizes (Cohen's d) between selected steps and the other steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import VALUE
from rlvisitor.analysis.core.selection import find_condition_rows, list_row_conditions
from rlvisitor.analysis.core.steps import StepTable

MAX_SAMPLE_SIZE = 20_000
# Cohen's threshold for a "small" effect. Smaller effects are not reported.
MIN_EFFECT_SIZE = 0.2
# These columns all describe the rest of the episode, so only the largest effect among them is reported.
FUTURE_OUTCOME_COLUMNS = (VALUE, "true_return", "value_error", "future_reward", "steps_to_end")
# A column's absolute value is reported instead of the column if its effect size is this many times larger.
MIN_MAGNITUDE_EFFECT_RATIO = 1.5


@dataclass(frozen=True)
class GroupDifference:
    """The difference between two groups of steps in one column's mean or one action's frequency."""

    name: str
    selected_mean: float
    other_mean: float
    effect_size: float
    """The difference of the means, in pooled standard deviations."""
    is_fraction: bool


class ConditionRows(NamedTuple):
    """A group of rows that all belong to one condition."""

    condition: Condition
    mask: Mask


def choose_compared_groups(
    table: StepTable, conditions: Sequence[Condition], selected_mask: Mask, other_mask: Mask
) -> tuple[ConditionRows, ConditionRows] | None:
    """Restrict the selected rows and the other rows to one condition each, or return None if either is empty.

    Both get the first of `conditions` that has rows of both. If none has, each gets its own first condition.
    """
    masks = (selected_mask, other_mask)
    selected_conditions, other_conditions = (list_row_conditions(table, conditions, mask) for mask in masks)
    if not (selected_conditions and other_conditions):
        return None
    shared_conditions = [condition for condition in selected_conditions if condition in other_conditions]
    selected_condition = (shared_conditions or selected_conditions)[0]
    other_condition = (shared_conditions or other_conditions)[0]
    return (
        ConditionRows(selected_condition, selected_mask & find_condition_rows(table, selected_condition)),
        ConditionRows(other_condition, other_mask & find_condition_rows(table, other_condition)),
    )


def compute_group_differences(
    table: StepTable, selected_mask: Mask, other_mask: Mask
) -> list[GroupDifference]:
    """Compare each column's mean and each action's frequency between two groups of rows.

    Groups of more than `MAX_SAMPLE_SIZE` rows are subsampled.

    Returns:
        The differences whose absolute effect size is at least `MIN_EFFECT_SIZE`, largest first.
    """
    group_rows = [_sample_rows(mask) for mask in (selected_mask, other_mask)]
    by_column = {
        key: _compare_column(column.label, *(table.get_values(key)[rows] for rows in group_rows))
        for key, column in table.intrinsic_numeric_columns.items()
    }
    outcomes = filter(None, [by_column.pop(key) for key in FUTURE_OUTCOME_COLUMNS if key in by_column])
    differences = [*by_column.values(), max(outcomes, key=_get_absolute_effect, default=None)]
    if "action" in table.columns:
        actions = table.get_categories("action")
        selected_codes, other_codes = (actions.codes[rows] for rows in group_rows)
        differences += [
            _compare_means(name, selected_codes == code, other_codes == code, is_fraction=True)
            for code, name in enumerate(actions.labels)
        ]
    large_differences = [
        difference
        for difference in filter(None, differences)
        if _get_absolute_effect(difference) >= MIN_EFFECT_SIZE
    ]
    return sorted(large_differences, key=_get_absolute_effect, reverse=True)


def find_representative_rows(positions: Array, selected_mask: Mask, count: int) -> list[int]:
    """Return the central row of each of `count` equal-frequency bins of the selection.

    The bins divide the embedding axis along which the selected `positions` vary most.
    """
    rows = _sample_rows(selected_mask)
    rows = rows[np.isfinite(positions[rows, 0])]
    if not len(rows):
        return []
    sorted_rows = rows[np.argsort(positions[rows, positions[rows].std(axis=0).argmax()], kind="stable")]
    bins = np.array_split(sorted_rows, min(count, len(rows)))
    return [int(bin_rows[find_central_index(positions[bin_rows])]) for bin_rows in bins]


def find_central_index(points: Array) -> int:
    """Return the index of the point nearest to the coordinate-wise median of `points`."""
    return int(np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin())


def _sample_rows(mask: Mask) -> Array:
    rows = np.flatnonzero(mask)
    return (
        rows
        if len(rows) <= MAX_SAMPLE_SIZE
        else np.sort(rows[np.random.default_rng(0).integers(len(rows), size=MAX_SAMPLE_SIZE)])
    )


def _get_absolute_effect(difference: GroupDifference) -> float:
    return abs(difference.effect_size)


def _compare_column(name: str, selected: Array, others: Array) -> GroupDifference | None:
    """Compare a column's signed values, or its absolute values if those separate the groups better.

    For example, a pole that falls to either side changes the mean absolute angle but not the mean angle.
    """
    signed_effect = _compare_means(name, selected, others, is_fraction=False)
    absolute = _compare_means(f"{name}, absolute", np.abs(selected), np.abs(others), is_fraction=False)
    has_both_signs = (selected < 0).any() and (selected > 0).any()
    if (
        signed_effect
        and absolute
        and has_both_signs
        and abs(absolute.effect_size) > MIN_MAGNITUDE_EFFECT_RATIO * abs(signed_effect.effect_size)
    ):
        return absolute
    return signed_effect


def _compare_means(name: str, selected: Array, others: Array, is_fraction: bool) -> GroupDifference | None:
    selected, others = selected[np.isfinite(selected)], others[np.isfinite(others)]
    if not (len(selected) and len(others)):
        return None
    mean_difference, pooled_std = (
        selected.mean() - others.mean(),
        np.sqrt((selected.var() + others.var()) / 2),
    )
    if np.isclose(selected.mean(), others.mean(), atol=0):
        # Two constants that differ only by rounding would otherwise have an infinite effect size.
        effect_size = 0.0
    else:
        effect_size = mean_difference / pooled_std if pooled_std else np.sign(mean_difference) * np.inf
    return GroupDifference(
        name, float(selected.mean()), float(others.mean()), float(effect_size), is_fraction
    )
