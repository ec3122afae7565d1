"""A binary decision tree, stored as arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array

LEAF = -1
"""The value of `Tree.feature` at a leaf."""

NodeDict = dict[str, Any]
"""A leaf with the key "value", or a split with the keys "feature", "threshold", "left" and "right"."""
DecisionPath = Sequence[tuple[int, int]]
"""Each split on the path from the root, with the branch taken: 0 for left and 1 for right."""


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree with one array row per node. From node 0, a state goes left if `feature` <= `threshold`."""

    feature: Array
    threshold: Array
    children: Array
    """The left and right child of each node. A leaf is its own child."""
    value: Array
    """The output vector of each node."""

    @classmethod
    def from_value(cls, value: Array) -> Tree:
        """Build a tree that consists of one leaf."""
        return cls.from_dict({"value": value})

    @classmethod
    def fit(cls, states: Array, targets: Array, max_leaves: int, weights: Array | None = None) -> Tree:
        """Fit a regression tree by weighted least squares, splitting in best-first order."""
        from sklearn.tree import DecisionTreeRegressor

        regressor = DecisionTreeRegressor(max_leaf_nodes=max_leaves, random_state=0)
        fitted_tree = regressor.fit(states, targets, weights).tree_
        is_leaf, node_indices = fitted_tree.children_left < 0, np.arange(fitted_tree.node_count)[:, None]
        children = np.column_stack([fitted_tree.children_left, fitted_tree.children_right])
        return cls(
            np.where(is_leaf, LEAF, fitted_tree.feature),
            fitted_tree.threshold.copy(),
            np.where(is_leaf[:, None], node_indices, children),
            fitted_tree.value[..., 0].copy(),
        )

    @classmethod
    def from_dict(cls, root: NodeDict) -> Tree:
        """Build a tree from nested dicts. Nodes are numbered depth first, left before right."""
        rows: list[list[Any]] = []

        def add_node(node: NodeDict) -> int:
            index = len(rows)
            rows.append([LEAF, 0.0, (index, index), node.get("value")])
            if "feature" in node:
                children = add_node(node["left"]), add_node(node["right"])
                rows[index] = [node["feature"], node["threshold"], children, rows[children[0]][3]]
            return index

        add_node(root)
        return cls(*map(np.array, zip(*rows, strict=True)))

    def to_dict(self, node: int = 0) -> NodeDict:
        """Convert the subtree at `node` to nested dicts."""
        if self.feature[node] == LEAF:
            return {"value": self.value[node].tolist()}
        left, right = map(self.to_dict, self.children[node])
        return {
            "feature": int(self.feature[node]),
            "threshold": float(self.threshold[node]),
            "left": left,
            "right": right,
        }

    @cached_property
    def leaves(self) -> Array:
        """The node indices of the leaves."""
        return np.flatnonzero(self.feature == LEAF)

    def find_leaves(self, states: Array) -> Array:
        """Return the node index of the leaf that each of `states` reaches.

        All splits are evaluated at once, and one matrix product finds the leaf whose entire path matches.
        """
        splits, path_signs, right_branch_counts = self._path_matrix
        goes_right = (~(states[:, self.feature[splits]] <= self.threshold[splits])).astype(np.float32)
        return np.asarray(self.leaves[(goes_right @ path_signs == right_branch_counts).argmax(axis=1)])

    def __call__(self, states: Array) -> Array:
        return np.asarray(self.value[self.find_leaves(states)])

    def map_values(self, transform: Callable[[Array], Array]) -> Tree:
        """Return a tree with the same splits and the values `transform(self.value)`."""
        return Tree(self.feature, self.threshold, self.children, transform(self.value))

    def simplify(self, states: Array, low: Sequence[float] = (), high: Sequence[float] = ()) -> Tree:
        """Return a tree with rounded numbers, and without splits whose subtrees are equal.

        Thresholds are rounded to about 1/1000 of their feature's standard deviation in `states`, and values
        to about 1/1000 of their range. Values are clipped to [`low`, `high`], if those are given.
        """
        feature_stds, value_ranges = states.std(axis=0), np.ptp(self.value, axis=0)

        def simplify_node(node: NodeDict) -> NodeDict:
            if "value" in node:
                value = [*map(_round_to_scale, node["value"], value_ranges, strict=True)]
                return {"value": np.clip(value, low, high).tolist() if low else value}
            left, right = simplify_node(node["left"]), simplify_node(node["right"])
            threshold = _round_to_scale(node["threshold"], feature_stds[int(node["feature"])])
            return left if left == right else node | {"threshold": threshold, "left": left, "right": right}

        return Tree.from_dict(simplify_node(self.to_dict()))

    def iterate_paths(self, node: int = 0, path: DecisionPath = ()) -> Iterator[tuple[int, DecisionPath]]:
        """Yield each leaf below `node` with its decision path. `path` is the path to `node`."""
        if self.feature[node] == LEAF:
            yield node, path
            return
        for branch, child in enumerate(self.children[node].tolist()):
            yield from self.iterate_paths(child, [*path, (node, branch)])

    @cached_property
    def _path_matrix(self) -> tuple[Array, Array, Array]:
        """The split nodes, a (splits, leaves) matrix of path signs, and each leaf's count of right branches.

        A sign is 1 if the leaf's path goes right at the split, −1 if it goes left, and 0 if it avoids it.
        """
        path_signs = np.zeros((len(self.feature), len(self.feature)), np.float32)
        for leaf, path in self.iterate_paths():
            for split, branch in path:
                path_signs[split, leaf] = 2 * branch - 1
        splits = np.flatnonzero(self.feature != LEAF)
        path_signs = path_signs[np.ix_(splits, self.leaves)]
        return splits, path_signs, (path_signs > 0).sum(axis=0)


def _round_to_scale(value: float, scale: float) -> float:
    """Round `value` to 3 decimal digits below the leading digit of `scale`. Integers are unchanged."""
    if isinstance(value, int) or not scale > 0:
        return value
    return round(value, 3 - int(np.floor(np.log10(scale))))
