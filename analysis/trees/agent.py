"""A decision tree as a stored agent, with export to Python source and JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.trees.tree import LEAF, NodeDict, Tree

if TYPE_CHECKING:
    from torch import Tensor

    from rlvisitor.analysis.agents.network import ForwardOutput

TREE_KIND = "tree"
TREE_FILE = "tree.json"
LEAF_COLUMN = INFO_PREFIX + "leaf"


class _TreeFile(FrozenModel):
    tree: NodeDict


def flatten_features(parts: Sequence[ObservationPart], states: Observation) -> Array:
    """Return the features that a tree splits on, as a float32 matrix of shape (states, features)."""
    columns = [part.to_features(states[part.key]) for part in parts]
    return np.asarray(columns[0] if len(columns) == 1 else np.hstack(columns), np.float32)


class TreeAgent:
    """An agent whose policy is a tree with an action at each leaf.

    Each step records its leaf's number in `LEAF_COLUMN`, counted from 1 at the top of the diagram.
    """

    def __init__(self, tree: Tree, spec: AgentSpec) -> None:
        self.tree, self.spec = tree, spec

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        leaves = self.tree.find_leaves(flatten_features(self.spec.observation, observations))
        actions = self.tree.value[leaves]
        leaf_numbers = np.searchsorted(self.tree.leaves, leaves) + 1
        return PolicyOutput(actions[:, 0] if self._is_discrete else actions, {LEAF_COLUMN: leaf_numbers})

    def forward(self, observations: dict[str, Tensor], hidden_state: object = None) -> ForwardOutput:
        """Return one-hot action scores, without gradients. The counterfactual search needs none."""
        import torch

        from rlvisitor.analysis.agents.network import ForwardOutput

        actions = self.act({key: tensor.numpy() for key, tensor in observations.items()}).actions
        scores = np.eye(len(self.spec.action.names))[actions - self.spec.action.start]
        return ForwardOutput(scores=torch.from_numpy(scores))

    @cached_property
    def feature_names(self) -> list[str]:
        """The display name of each feature that the tree can split on."""
        return [name for part in self.spec.observation for name in part.feature_titles]

    def as_json(self) -> dict[str, Any]:
        """Return the tree as JSON data, with the names of its environment, features and actions."""

        def add_names(node: NodeDict) -> NodeDict:
            if "value" in node:
                return {
                    "action": self._to_action(node["value"]),
                    "name": self.spec.action.format_action(np.array(node["value"])),
                }
            return {
                "name": self.feature_names[node["feature"]],
                **node,
                "left": add_names(node["left"]),
                "right": add_names(node["right"]),
            }

        return {
            "env": self.spec.env.id,
            "features": self.feature_names,
            "grid": self.spec.observation[0].factors,
            "tree": add_names(self.tree.to_dict()),
        }

    def as_python(self) -> str:
        """Return the source of a Python function `act(x)` that implements the tree and has no dependencies.

        Names appear only in comments, quoted by `repr`, so that none can inject code.
        """
        tree = self.tree

        def format_node(node: int, indent: str) -> Iterator[str]:
            if tree.feature[node] == LEAF:
                value = tree.value[node]
                comment = f"  # {self.spec.action.format_action(value)!r}" if self._is_discrete else ""
                yield f"{indent}return {self._to_action(value.tolist())}{comment}"
                return
            feature, threshold = tree.feature[node], tree.threshold[node].item()
            yield f"{indent}if x[{feature}] <= {threshold!r}:  # {self.feature_names[feature]!r}"
            yield from format_node(tree.children[node, 0], indent + "    ")
            yield f"{indent}else:"
            yield from format_node(tree.children[node, 1], indent + "    ")

        header = [
            f"# A policy for {self.spec.env.id!r}.",
            f"# x holds {self.feature_names!r}.",
            "def act(x):",
        ]
        [part, *other_parts] = self.spec.observation
        if part.kind == "discrete" and not (other_parts or part.shape):
            sizes = part.factors
            coordinates = (f"x // {math.prod(sizes[axis + 1 :])} % {size}" for axis, size in enumerate(sizes))
            header[1] = f"# x is the state's index, which encodes {self.feature_names!r}."
            header.append(f"    x = [{', '.join(coordinates) or 'x'}]")
        return "\n".join([*header, *format_node(0, "    ")]) + "\n"

    @property
    def _is_discrete(self) -> bool:
        return self.spec.action.kind == "discrete"

    def _to_action(self, leaf_value: list[Any]) -> Any:
        return leaf_value[0] if self._is_discrete else leaf_value


def serialise_tree(tree: Tree) -> dict[str, bytes]:
    """Return the files of a `TreeAgent` by name."""
    return {TREE_FILE: _TreeFile(tree=tree.to_dict()).model_dump_json().encode()}


def load_agent(spec: AgentSpec, files: Mapping[str, bytes], trust: bool) -> TreeAgent:
    """Load a `TreeAgent` from the output of `serialise_tree`. No code is executed, so `trust` is unused."""
    return TreeAgent(Tree.from_dict(_TreeFile.model_validate_json(files[TREE_FILE]).tree), spec)
