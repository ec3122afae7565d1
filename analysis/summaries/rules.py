"""Decision rules of a policy: the leaves of a shallow decision tree, validated on held-out steps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask

MAX_RULES = 6
MAX_DEPTH = 3
MAX_TRAINING_ROWS = 50_000
MIN_LEAF_FRACTION = 0.02
HOLDOUT_INTERVAL = 3
BLOCK_STEPS = 25
# A rule must remove this fraction of the errors of predicting its action everywhere,
# and exceed that action's base rate by this many standard errors.
MIN_ERROR_REDUCTION = 0.1
STANDARD_ERRORS = 3

Bounds = dict[str, tuple[float, float]]
"""The interval (low, high] of each constrained column."""


@dataclass(frozen=True)
class Rule:
    """The prediction that the policy takes `action` within `bounds`."""

    bounds: Bounds
    action: int
    step_count: int
    """The number of steps within `bounds`, held out or not."""
    agreement: float
    """The fraction of held-out steps within `bounds` that took `action`. Without bounds, of all steps."""


def build_holdout_mask(episodes: Array) -> Mask:
    """Mark every third episode as held out. `episodes` holds the episode index of each step.

    With fewer than three episodes, blocks of `BLOCK_STEPS` are held out instead. Single steps would be
    correlated with their neighbours in the training set.
    """
    groups = episodes if episodes.max() >= HOLDOUT_INTERVAL - 1 else np.arange(len(episodes)) // BLOCK_STEPS
    return np.asarray(groups % HOLDOUT_INTERVAL == HOLDOUT_INTERVAL - 1)


def compute_bounds_mask(columns: Mapping[str, Array], bounds: Bounds, row_count: int) -> Mask:
    """Mark the rows within `bounds`. NaN satisfies every bound, as in Explore's range filters."""
    mask = np.ones(row_count, np.bool_)
    for key, (low, high) in bounds.items():
        mask &= ~((columns[key] <= low) | (columns[key] > high))
    return mask


def fit_rules(columns: Mapping[str, Array], actions: Array, holdout_mask: Mask) -> list[Rule]:
    """Fit rules that predict `actions`, and keep those that hold on the held-out steps.

    Args:
        columns: The candidate features by name. Constant ones and those with non-finite values are ignored.
        actions: The action index of each step.
        holdout_mask: The steps that validate the rules, with rounded thresholds. The others fit them.

    Returns:
        Disjoint rules by decreasing `step_count`. If none holds, one rule without bounds for the most
        frequent action.
    """
    columns = {key: values for key, values in columns.items() if np.isfinite(values).all() and np.ptp(values)}
    training_rows = np.flatnonzero(~holdout_mask)
    training_rows = training_rows[:: 1 + len(training_rows) // MAX_TRAINING_ROWS]
    training_columns = {key: values[training_rows] for key, values in columns.items()}
    leaves = _fit_leaves(training_columns, actions[training_rows]) if columns else []
    rules = []
    for bounds, action in leaves:
        is_covered, is_action = compute_bounds_mask(columns, bounds, len(actions)), actions == action
        holdout_matches, base_rate = is_action[is_covered & holdout_mask], is_action.mean()
        if not (bounds and len(holdout_matches)):
            continue
        agreement = holdout_matches.mean()
        sampling_margin = STANDARD_ERRORS * np.sqrt(base_rate * (1 - base_rate) / len(holdout_matches))
        if agreement - base_rate >= max(MIN_ERROR_REDUCTION * (1 - base_rate), sampling_margin):
            rules.append(Rule(bounds, action, int(is_covered.sum()), float(agreement)))
    if rules:
        return sorted(rules, key=lambda rule: -rule.step_count)
    mode = int(np.bincount(actions).argmax())
    return [Rule({}, mode, len(actions), float(np.mean(actions == mode)))]


def _fit_leaves(columns: Mapping[str, Array], actions: Array) -> list[tuple[Bounds, int]]:
    """Fit a decision tree, and return the bounds and the predicted action of each leaf."""
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(
        max_depth=MAX_DEPTH, max_leaf_nodes=MAX_RULES, min_samples_leaf=MIN_LEAF_FRACTION, random_state=0
    ).fit(np.column_stack(list(columns.values())).clip(-1e38, 1e38), actions)
    tree, keys = model.tree_, list(columns)

    def collect_leaves(node: int, bounds: Bounds) -> list[tuple[Bounds, int]]:
        if tree.children_left[node] < 0:
            return [(bounds, int(model.classes_[tree.value[node].argmax()]))]
        key = keys[tree.feature[node]]
        low, high = bounds.get(key, (-np.inf, np.inf))
        threshold = _round_threshold(tree.threshold[node], columns[key])
        leaves = collect_leaves(tree.children_left[node], bounds | {key: (low, threshold)})
        leaves += collect_leaves(tree.children_right[node], bounds | {key: (threshold, high)})
        # Merge a subtree whose leaves all predict the same action.
        return [(bounds, leaves[0][1])] if len({action for _, action in leaves}) == 1 else leaves

    return collect_leaves(0, {})


def _round_threshold(threshold: float, values: Array) -> float:
    """Round to 1% of the standard deviation of `values` or finer, or down if they are all integers."""
    if (values == np.floor(values)).all():
        return float(np.floor(threshold))
    return round(float(threshold), 2 - int(np.floor(np.log10(values.std()))))
